"""A travel desk. A router picks the desks that a request needs; each is a sub-graph, and they run in parallel."""

import datetime
import operator
from typing import Annotated

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from . import tools

model = ChatOpenAI(model="gpt-4.1")


class Desks(BaseModel):
    """Which desks the request needs."""

    rail: bool
    hotel: bool


class State(MessagesState):
    desks: Desks
    reports: Annotated[list[str], operator.add]


def desk(subject: str, own_tools: list):
    def think(state: MessagesState, config: RunnableConfig):
        prompt = (
            f"You handle {subject} for {config['configurable']['traveller']}, and nothing else. "
            f"It is {datetime.datetime.now():%Y-%m-%d %H:%M:%S}. Look a booking up before you change it."
        )
        return {"messages": [model.bind_tools(own_tools).invoke([SystemMessage(prompt), *state["messages"]])]}

    loop = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(own_tools, handle_tool_errors=True))
    sub_graph = loop.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    sub_graph = sub_graph.add_edge("tools", "think").compile()
    return lambda state: {"reports": [sub_graph.invoke({"messages": state["messages"]})["messages"][-1].text]}


def route(state: State):
    question = SystemMessage("Which desks does the traveller's last message need?")
    return {"desks": model.with_structured_output(Desks).invoke([question, *state["messages"]])}


def write_reply(state: State):
    brief = SystemMessage("Tell the traveller briefly what was done:\n" + "\n".join(state["reports"]))
    return {"messages": [model.invoke([brief, *state["messages"]])]}


def needed(state: State):
    return [name for name, is_needed in state["desks"] if is_needed] or ["write_reply"]


builder = StateGraph(State).add_node(route).add_node(write_reply)
builder.add_node("rail", desk("train tickets", [tools.list_tickets, tools.move_ticket]))
builder.add_node("hotel", desk("hotel bookings", [tools.list_stays, tools.extend_stay]))
builder.add_edge(START, "route").add_conditional_edges("route", needed)
graph = builder.add_edge("rail", "write_reply").add_edge("hotel", "write_reply").compile()


def answer(traveller: str, messages: list[dict]) -> str:
    return graph.invoke({"messages": messages}, {"configurable": {"traveller": traveller}})["messages"][-1].text
