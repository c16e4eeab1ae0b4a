from clinic.assistant import answer


async def turn(conversation):
    history = conversation.memory.setdefault("history", [])
    return await answer(conversation.context["phone"], conversation.messages[-1]["content"], history)
