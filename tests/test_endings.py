"""The same event gets the same status, whatever kind of agent or tool meets it."""

import asyncio
import contextlib
import functools
import json
import socket
import sqlite3
import sys
import threading
import time
import urllib.request

import aiohttp
import anthropic
import httpx
import openai
import psycopg
import pytest
import requests
from shop import LOOK, make_shop, refund, refund_task, scripted

import tracegrade
from tracegrade import CommandAgent, HttpAgent, Limits, Model, Suite, ToolError, evaluate, fork
from tracegrade.models.endings import find_cause, find_outage
from tracegrade.models.failures import classify
from tracegrade.store.run import read_info
from tracegrade.testing import HANG_UP, MockServer, Response, completion, in_order

COMMAND = """
import json, sys, urllib.request
def post(url, body):
    sent = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(sent))
def turn(request):
    messages = request["messages"]
    while True:
        body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "get_order"}}]}
        said = post(request["model_url"] + "/chat/completions", body)["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        params = {"name": "get_order", "arguments": {"order_id": "A1"}}
        post(request["mcp_url"], {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        messages.append({"role": "tool"})
if __name__ == "__main__":
    print(turn(json.load(sys.stdin)))
"""


@pytest.fixture
def stack(no_real_providers):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda body: released.wait(60) and HANG_UP
    released.set()


def refusal(status, message):
    return Response(status, {"error": {"message": message}})


def attempt(out, shop=None, **options):
    suite = Suite("shop", shop or make_shop(), [refund_task()])
    return evaluate(suite, trials=1, out=out, **options).attempt("refund", 0)


def built_in(url, stack):
    return {"model": Model("openai/m", base_url=url, max_retries=0), "preflight": False}


def function(url, stack):
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

    def agent(conversation, tools):
        messages = conversation.messages
        try:
            while client.chat.completions.create(model="m", messages=messages).choices[0].message.tool_calls:
                messages = [*messages, {"role": "tool", "content": str(tools.call(*LOOK))}]
        except openai.OpenAIError:
            raise RuntimeError("the model call failed")  # noqa: B904

    return {"agent": agent}


def openai_agents(url, stack):
    import agents

    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0))
    return {"agent": tracegrade.from_openai_agents(agents.Agent("desk", model=model), add_tools=True)}


def pydantic_ai(url, stack):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0))
    return {"agent": tracegrade.from_pydantic_ai(Agent(OpenAIChatModel("m", provider=provider)), add_tools=True)}


def langgraph(url, stack):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model="m", base_url=url, api_key="none", max_retries=0)
    return {"agent": tracegrade.from_langgraph(lambda tools: create_agent(chat, tools))}


def command(url, stack):
    return {"agent": CommandAgent([sys.executable, "-Sc", COMMAND], proxy_model=Model("openai/m", base_url=url))}


def http(url, stack):
    exec(COMMAND, code := {"__name__": "agent"})

    def turn(request):
        try:
            return {"reply": code["turn"](request)}
        except Exception:
            return Response(500)

    return {"agent": HttpAgent(stack.enter_context(MockServer(turn)).url, proxy_model=Model("openai/m", base_url=url))}


every_agent = pytest.mark.parametrize(
    "kind", [built_in, function, openai_agents, pydantic_ai, langgraph, command, http]
)


def after_a_call(answer):
    return lambda body: answer(body) if body["messages"][-1]["role"] == "tool" else completion(None, [LOOK])


@every_agent
@pytest.mark.parametrize(
    ("reply", "is_first", "ending"),
    [
        (refusal(503, "busy"), False, "infrastructure_error"),
        (refusal(413, "Request too large: tokens per minute (TPM), limit 6000"), False, "infrastructure_error"),
        (refusal(500, "The input is longer than the model's context length"), False, "context_overflow"),
        (refusal(400, "The input is longer than the model's context length"), True, "context_overflow"),
        (refusal(500, "error parsing tool call: raw='{'"), False, "agent_error"),
        (refusal(400, "messages.3 is empty"), False, "agent_error"),
        (refusal(400, "messages.0 is empty"), True, "setup_error"),
        (refusal(400, "The role 'tool' is not supported"), False, "setup_error"),
    ],
)
@pytest.mark.sampled
def test_an_error_reply_ends_every_kind_of_agent_alike(kind, reply, is_first, ending, stack, out):
    server = stack.enter_context(MockServer((lambda body: reply) if is_first else after_a_call(lambda body: reply)))
    trace = attempt(out, **kind(server.url, stack)).trace
    assert trace.ending == ending, trace.error


@every_agent
@pytest.mark.parametrize(("loops", "ending"), [(False, "infrastructure_error"), (True, "max_seconds")])
@pytest.mark.sampled
def test_a_silent_model_is_an_outage_and_a_loop_is_not(kind, loops, ending, hang, stack, out):
    def again(body):
        time.sleep(0.05)
        return completion(None, [LOOK])

    server = stack.enter_context(MockServer(again if loops else hang))
    trace = attempt(out, **kind(server.url, stack), limits=Limits(max_seconds=2, max_steps=None)).trace
    assert trace.ending == ending, trace.error


@pytest.mark.parametrize(("goes_on", "status"), [(False, "errored"), (True, "failed")])
def test_a_stream_that_stalls_is_an_outage_and_one_that_never_ends_is_not(goes_on, status, stack, out):
    listener, done = stack.enter_context(socket.create_server(("127.0.0.1", 0))), threading.Event()
    stack.callback(done.set)

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            while True:
                connection.sendall(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
                if done.wait(0.02 if goes_on else 60):
                    return

    threading.Thread(target=serve, daemon=True).start()
    options = built_in(f"http://127.0.0.1:{listener.getsockname()[1]}", stack)
    assert attempt(out, **options, limits=Limits(max_seconds=1)).status == status


def test_an_agents_server_that_never_answers_is_an_outage(hang, stack, out):
    agent = HttpAgent(stack.enter_context(MockServer(hang)).url)
    assert attempt(out, agent=agent, limits=Limits(max_seconds=1)).status == "errored"


@every_agent
def test_a_discarded_call_fails(kind, stack, out):
    server = stack.enter_context(
        MockServer(after_a_call(lambda body: completion("", [], None, "MALFORMED_FUNCTION_CALL")))
    )
    trace = attempt(out, **kind(server.url, stack)).trace
    assert trace.ending == "agent_error" and "malformed" in trace.error


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_in_a_later_choice_is_made_once(stream, stack, out):
    choices = [completion(*each)["choices"][0] for each in [("On it.",), (None, [refund()]), (None, [refund()])]]
    chunks = [{"choices": [{**each, "index": at, "delta": each["message"]}]} for at, each in enumerate(choices)]
    first = (
        Response(200, "".join(f"data: {json.dumps(each)}\n\n" for each in chunks)) if stream else {"choices": choices}
    )
    server = stack.enter_context(MockServer(lambda body: completion("Done.") if len(body["messages"]) > 1 else first))
    played = attempt(out, **built_in(server.url, stack))
    assert (played.status, played.trace.steps[0].text) == ("passed", "On it.")


async def with_aiohttp(url, seconds):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds), raise_for_status=True) as session:
        await session.post(url, json={})


async def with_own_time_limit(url, seconds):
    async with httpx.AsyncClient(verify=False) as client:
        (await asyncio.wait_for(client.post(url, json={}), seconds)).raise_for_status()


CLIENTS = {
    "urllib": lambda url, seconds: urllib.request.urlopen(url, b"{}", seconds),
    "requests": lambda url, seconds: requests.post(url, json={}, timeout=seconds).raise_for_status(),
    "unchecked": lambda url, seconds: (lambda got: got.json()["choices"])(requests.post(url, json={}, timeout=seconds)),
    "httpx": lambda url, seconds: httpx.post(url, json={}, timeout=seconds, verify=False).raise_for_status(),
    "aiohttp": lambda url, seconds: asyncio.run(with_aiohttp(url, seconds)),
    "wait_for": lambda url, seconds: asyncio.run(with_own_time_limit(url, seconds)),
    "anthropic": lambda url, seconds: anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages.create(
        model="m", max_tokens=1, messages=[], timeout=seconds
    ),
}


def raised_by(action, *arguments):
    with pytest.raises(BaseException) as raised:
        action(*arguments)
    return raised.value


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("reply", [refusal(503, "busy"), HANG_UP, None])
def test_each_clients_outage_is_known(client, reply, hang, stack):
    server = stack.enter_context(MockServer(hang if reply is None else lambda body: reply))
    cause = find_cause(raised_by(CLIENTS[client], server.url, 30 if reply else 0.3))
    assert cause.problem in ("transient", "unreachable", "silent"), cause


def test_a_database_that_is_down_is_told_from_a_bad_query(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert find_outage(raised_by(psycopg.connect, f"host=127.0.0.1 port={unheard.getsockname()[1]}"))
    assert find_outage(raised_by(sqlite3.connect, tmp_path / "gone" / "shop.db"))
    assert not find_outage(psycopg.errors.QueryCanceled("statement timeout"))
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        assert not find_outage(raised_by(database.execute, "select * from connection"))


@pytest.mark.parametrize(
    ("handler", "after", "is_outage"),
    [
        ("raise ValueError('no answer')", "", True),
        ("raise ValueError('no answer') from None", "", True),
        ("raise ExceptionGroup('all', [error])", "", True),
        ("sys.exit('no answer')", "", True),
        ("last = error", "raise ValueError(f'gave up: {last}')", True),
        ("{}['cached']", "", False),
        ("json.loads('')", "", False),
        ("last = error", "raise ValueError('a bug')", False),
    ],
)
def test_a_wrapped_outage_is_told_from_a_bug_after_one(handler, after, is_outage):
    code = f"try:\n raise ConnectionError('down')\nexcept OSError as error:\n {handler}\n{after}"
    assert (find_cause(raised_by(exec, code, {"sys": sys, "json": json})).problem != "crash") == is_outage


@pytest.mark.parametrize(
    ("reply", "status"), [(Response(503), "errored"), (None, "errored"), (Response(404), "passed")]
)
def test_a_tools_backend(reply, status, hang, stack, out):
    shop, server = make_shop(), stack.enter_context(MockServer(hang if reply is None else lambda body: reply))

    @shop.tool
    def ask_bank(state):
        try:
            CLIENTS["urllib"](server.url, 60)
        except OSError as error:
            raise ToolError("The bank did not answer") from error

    assert (
        attempt(out, shop, agent=scripted(("ask_bank", {}), refund()), limits=Limits(tool_timeout=1)).status == status
    )


@pytest.mark.parametrize("blocker", ["tool", "agent"])
def test_time_that_others_block_is_not_counted(blocker, out):
    shop = make_shop()

    @shop.tool
    async def slow(state):
        await asyncio.sleep(0.01)
        time.sleep(0.25 * (blocker == "tool"))
        await asyncio.sleep(0.01)

    async def agent(conversation, tools):
        await tools.slow()
        time.sleep(0.25 * (blocker == "agent"))
        await tools.call(*refund())

    limits = Limits(max_seconds=1.2, tool_timeout=1)
    run = evaluate(Suite("shop", shop, [refund_task()]), agent=agent, trials=8, limits=limits, out=out)
    assert {(each.status, each.trace.calls[0].error) for each in run.attempts()} == {("passed", None)}


@pytest.mark.parametrize("how", ["awaits", "hands over", "runs"])
def test_a_clash_with_the_callers_loop_is_errored(how, out):
    async def notebook():
        loop = asyncio.get_running_loop()

        async def agent(conversation, tools):
            if how == "runs":
                asyncio.get_running_loop().run_until_complete(None)
            if how == "awaits":
                await loop.create_future()
            done = asyncio.Event()
            loop.call_soon_threadsafe(done.set)
            await done.wait()

        return attempt(out, agent=agent, limits=Limits(max_seconds=0.5))

    assert asyncio.run(notebook()).trace.ending == "setup_error"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "You passed 9 input tokens. However, the model's context length is only 8 tokens", "overflow"),
        (400, "The decoder prompt (length 9) is longer than the maximum model length of 8", "overflow"),
        (400, "max_tokens must be at least 1, got -53", "overflow"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8192", "overflow"),
        (422, "`inputs` must have less than 4096 tokens. Given: 5000", "overflow"),
        (400, "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)", "overflow"),
        (400, "request (9 tokens) exceeds the available context size (8 tokens), try increasing it", "overflow"),
        (400, "input is larger than the max context size. skipping", "overflow"),
        (500, "input is too large to process. increase the physical batch size", "overflow"),
        (400, "the input length exceeds the context length", "overflow"),
        (400, "Multimodal prompt is too long after expanding multimodal tokens.", "overflow"),
        (400, "'max_tokens' is too large: 9. This model's maximum context length is 8 tokens", "overflow"),
        (422, "`max_new_tokens` must be <= 1024. Given: 2048", "unsupported"),
        (500, "Context size has been exceeded.", "overflow"),
        (400, "The model is loaded with context length of only 4096 tokens", "overflow"),
        (400, "The number of tokens to keep is greater than the context length", "overflow"),
        (500, "prompt too long; exceeded max context length by 7 tokens", "overflow"),
        (400, "Input tokens exceed the configured limit of 272000 tokens", "overflow"),
        (400, "too many tokens: total number of tokens in the prompt cannot exceed 8", "overflow"),
        (400, "Range of input length should be [1, 30720]", "overflow"),
        (200, "Your input exceeds the context window of this model", "overflow"),
        (400, "ThrottlingException: Too many tokens, please wait before trying again", "transient"),
        (429, "Too many tokens", "transient"),
        (500, "context deadline exceeded", "transient"),
        (400, "max_tokens: 99999 > 64000, which is the maximum allowed number of output tokens", "unsupported"),
        (400, "max_tokens is too large: 99999", "unsupported"),
        (424, "Model produced invalid sequence as part of ToolUse", "garbled"),
        (400, "tool call validation failed: attempted to call tool 'x'", "garbled"),
    ],
)
def test_servers_wordings(status, message, kind):
    body = {"error": {"message": message}}
    assert classify(status, {}, json.dumps(body).encode(), body).kind == kind


def test_a_fork_keeps_the_runs_settings(stack, tmp_path):
    server = stack.enter_context(MockServer(after_a_call(lambda body: completion("Done."))))
    judging = stack.enter_context(MockServer(lambda body: refusal(503, "busy")))
    suite = Suite("shop", make_shop(), [refund_task(reference=[], rubric=["It is polite."])])
    model = Model("openai/m", base_url=server.url, max_retries=0, request_timeout=7.5, requests_per_minute=6000)
    judge = Model("openai/j", base_url=judging.url, max_retries=0)
    options = {"faults": ["timeout:get_order@1"], "fault_rate": 1, "concurrency": 2, "preflight": False}
    run = evaluate(suite, model=model, judge=judge, trials=1, out=tmp_path / "run.db", **options)
    forked = fork(run, "refund", at=1, trials=1, suite=suite, concurrency=None, out=tmp_path / "fork.db")
    assert read_info(forked).players == read_info(run).players
    assert read_info(forked).players["agent"]["request_timeout"] == "7.5"
    assert (forked.attempt("refund", 0).trace.calls[0].injected, len(judging.requests)) == ("timeout", 2)


@pytest.mark.parametrize(
    ("counts", "calls", "status"),
    [
        ([2051, 2051], [LOOK], "errored"),
        ([1800, 1300], [LOOK], "errored"),
        ([2051, 2051], [refund()], "passed"),
        ([8000, 8100], [LOOK], "failed"),
        ([1000, 1000], [LOOK], "failed"),  # a stand-in server's fixed figure
    ],
)
def test_a_failure_after_the_server_cut_the_prompt_is_errored(counts, calls, status, stack, out):
    first, last = ({"prompt_tokens": count, "completion_tokens": 5} for count in counts)
    server = stack.enter_context(MockServer(in_order(completion(None, calls, first), completion("Done.", [], last))))
    suite = Suite("shop", make_shop(), [refund_task()], policy="Be kind. " * 4000)
    assert evaluate(suite, trials=1, out=out, **built_in(server.url, stack)).attempt("refund", 0).status == status


@pytest.mark.parametrize(("reply", "status"), [(refusal(503, "busy"), "errored"), (refusal(400, "no"), "failed")])
def test_an_apology_for_an_outage_is_errored(reply, status, stack, out):
    inner = function(stack.enter_context(MockServer(after_a_call(lambda body: reply))).url, stack)["agent"]

    def agent(conversation, tools):
        with contextlib.suppress(RuntimeError):
            return inner(conversation, tools)
        return "Sorry, try again later."

    assert attempt(out, agent=agent).status == status


def test_an_sdks_retry_is_no_outage_and_its_wait_is_not_the_agents(stack, out):
    busy = Response(503, {"error": {"message": "busy"}}, {"retry-after-ms": "2500"})
    server = stack.enter_context(MockServer(in_order(busy, completion("Done."))))
    client = openai.OpenAI(base_url=server.url, api_key="none")

    def agent(conversation, tools):
        client.chat.completions.create(model="m", messages=[])
        tools.call(*refund())

    played = attempt(out, agent=agent, limits=Limits(max_seconds=2))
    assert (played.status, played.trace.retries) == ("passed", 1)


def test_a_guardrails_tokens_are_counted(stack, out):
    import agents

    server = stack.enter_context(MockServer(lambda body: completion("Fine.")))
    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(base_url=server.url, api_key="none"))

    @agents.output_guardrail
    async def polite(context, agent, output):
        untraced = agents.RunConfig(tracing_disabled=True)
        await agents.Runner.run(agents.Agent("guard", model=model), output, run_config=untraced)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent = tracegrade.from_openai_agents(agents.Agent("desk", model=model, output_guardrails=[polite]))
    usage = attempt(out, agent=agent).trace.usage
    assert (usage.input, usage.output) == (200, 20)


def stalling(stack, content_type, keep_alive):
    listener, done = stack.enter_context(socket.create_server(("127.0.0.1", 0))), threading.Event()
    stack.callback(done.set)

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n".encode())
            while not done.wait(0.02):
                connection.sendall(keep_alive)

    threading.Thread(target=serve, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def streaming(url, stack):
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    return {"agent": lambda *_: str(list(client.chat.completions.create(model="m", messages=[], stream=True)))}


@pytest.mark.parametrize(
    ("kind", "content_type", "keep_alive"),
    [
        *((kind, "application/json", b"\n") for kind in (built_in, function, openai_agents, command)),
        (built_in, "text/event-stream", b'event: ping\ndata: {"type": "ping"}\n\n'),
        (streaming, "text/event-stream", b": processing\n\n"),
    ],
)
@pytest.mark.sampled
def test_keep_alives_are_silence(kind, content_type, keep_alive, stack, out):
    options = kind(stalling(stack, content_type, keep_alive), stack)
    seconds = 8 if kind in (openai_agents, command) else 2  # these may take seconds to start on a busy machine
    assert attempt(out, **options, limits=Limits(max_seconds=seconds)).status == "errored"


@pytest.mark.parametrize("tool", ["over_a_socket", "over_a_stream", "over_postgres"])
def test_a_tool_that_hangs_on_a_server_is_an_outage(tool, stack, out):
    shop, address = make_shop(), stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()

    @shop.tool
    def over_a_socket(state):
        with socket.create_connection(address) as connection:
            connection.recv(1)

    @shop.tool
    async def over_a_stream(state):
        reader, writer = await asyncio.open_connection(*address)
        with contextlib.closing(writer):
            await reader.readline()

    @shop.tool
    def over_postgres(state):
        psycopg.connect(host=address[0], port=address[1])

    trace = attempt(out, shop, agent=scripted((tool, {}), refund()), limits=Limits(tool_timeout=1)).trace
    assert trace.ending == "infrastructure_error"


@pytest.mark.parametrize("client", [httpx.get, requests.get, urllib.request.urlopen])
def test_an_outage_that_a_tool_returns_is_errored(client, stack, out):
    shop, closed = make_shop(), stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))

    @shop.tool
    def track(state):
        try:
            client(f"http://127.0.0.1:{closed.getsockname()[1]}")
        except Exception as error:
            return {"ok": False, "reason": str(error)}

    assert attempt(out, shop, agent=scripted(("track", {}))).status == "errored"


class Courier:
    def track(self, url):
        return self._get(url)

    def _get(self, url):
        try:
            return httpx.get(url).text
        except httpx.HTTPError as error:
            return f"Failed: {error}"


def returning_errors(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        try:
            return function(*arguments, **named)
        except:  # noqa: E722
            return f"Failed: {sys.exception()}"

    return wrapper


@pytest.mark.parametrize("catcher", ["helper", "method", "decorator"])
def test_an_outage_that_a_tool_catches_elsewhere_is_errored(catcher, stack, out):
    shop, closed, courier = make_shop(), stack.enter_context(socket.socket()), Courier()
    closed.bind(("127.0.0.1", 0))
    url, fetch = f"http://127.0.0.1:{closed.getsockname()[1]}", returning_errors(urllib.request.urlopen)

    def helper(state):
        return fetch(url)

    def method(state):
        return courier.track(url)

    @returning_errors
    def decorator(state):
        return urllib.request.urlopen(url)

    shop.tool(locals()[catcher])
    assert attempt(out, shop, agent=scripted((catcher, {}))).status == "errored"


def test_a_stored_or_simulated_outage_that_a_tool_returns_is_data(out):
    jobs = tracegrade.Environment({"log": "[Errno 111] Connection refused"})

    @jobs.tool
    def read(state, name: str):
        try:
            return state[name]
        except Exception:
            return f"HTTP Error 503: {name}" if name == "tracker" else f"No {name}"

    calls = [("read", {"name": name}) for name in ("log", "tracker", "HTTP Error 502")]
    suite = Suite("jobs", jobs, [tracegrade.Task("why", "Why did it stop?", says="disk")])
    assert evaluate(suite, agent=scripted(*calls), trials=1, out=out).attempt("why", 0).status == "failed"


def test_a_call_in_a_later_choice_joins_its_reply_behind_the_proxy(stack, out):
    choices = [completion(*each)["choices"][0] for each in [("On it.",), (None, [LOOK])]]
    server = stack.enter_context(MockServer(in_order({"choices": choices}, completion("Done."))))
    exec(COMMAND.replace('["choices"][0]', '["choices"][-1]'), code := {"__name__": "agent"})
    agent = stack.enter_context(MockServer(lambda request: {"reply": code["turn"](request)}))
    steps = attempt(out, agent=HttpAgent(agent.url, proxy_model=Model("openai/m", base_url=server.url))).trace.steps
    assert [(step.text, [call.tool for call in step.calls]) for step in steps] == [("On it.", [LOOK[0]]), ("Done.", [])]


def test_the_time_budget_holds_in_a_loop_that_an_earlier_run_used(tmp_path):
    suite = Suite("shop", make_shop(), [task := refund_task()])

    async def slow(conversation, tools):
        await asyncio.sleep(20)

    async def notebook():
        await tracegrade.aevaluate(suite, agent=scripted(), trials=1, out=tmp_path / "first.db")
        return evaluate(suite, agent=slow, trials=1, limits=Limits(max_seconds=0.3), out=tmp_path / "second.db")

    assert asyncio.run(notebook()).attempt(task.id, 0).trace.ending == "max_seconds"
