import anthropic
import openai
import pytest
from models.replies import NAMES, REPLY, chunk, events_of, message, response, stream, streamed
from models.talk import LOOK_UP, error, talk, with_fields

from tracegrade.errors import InfrastructureError, RunPaused
from tracegrade.models.base import ContextOverflow
from tracegrade.testing import MockServer, Response, completion, in_order

each_protocol = pytest.mark.parametrize("protocol", NAMES)

NEEDS_STREAM = error(400, "This model only support stream mode, please enable the stream parameter")
ERROR_EVENT = {
    "openai": lambda code: {"error": {"message": "Sorry", "code": code}},
    "openai-responses": lambda code: {"type": "error", "code": code, "message": "Sorry"},
    "anthropic": lambda code: {"type": "error", "error": {"type": code, "message": "Sorry"}},
}


def test_the_official_sdks_read_the_mock_streams_alike():
    replies = completion("Looking.", [LOOK_UP]), message("Looking.", [LOOK_UP])
    request = {"model": "mock", "max_tokens": 5, "messages": []}
    with MockServer(in_order(*map(streamed, replies))) as server:
        with openai.OpenAI(base_url=server.url, api_key="k") as sdk, sdk.chat.completions.stream(**request) as events:
            (call,) = events.get_final_completion().choices[0].message.tool_calls
        with anthropic.Anthropic(base_url=server.url, api_key="k") as sdk, sdk.messages.stream(**request) as events:
            blocks = events.get_final_message().content
    assert (call.function.arguments, blocks[1].input) == ('{"order_id": "A1"}', LOOK_UP[1])


@each_protocol
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_streamed_reply_gives_the_same_step(protocol, newline):
    reply = REPLY[protocol]("Ünï\u2028code, data: too.", [LOOK_UP, ("get_order", {}), ("get_order", '{"order_id": ')])
    run = talk(stream(events_of(reply), newline), name=NAMES[protocol], stream=True)
    assert run.steps == talk(reply, name=NAMES[protocol]).steps
    assert (run.steps[0].usage.tokens, run.steps[0].calls[2].raw_arguments) == (110, '{"order_id": ')
    assert (run.requests[0]["stream"], run.client.config["stream"]) == (True, True)
    assert run.requests[0].get("stream_options") == ({"include_usage": True} if protocol == "openai" else None)


@each_protocol
def test_a_stream_cut_anywhere_is_retried_and_leaves_nothing(protocol):
    events = events_of(REPLY[protocol]("My spend limit", [LOOK_UP]))
    events = events[:-2] if protocol == "openai" else events  # up to the chunk that says why it ended
    whole = stream(events)
    cuts = [stream(events[:count]) for count in range(len(events))]
    cuts += [Response(200, whole.body[:-9]), Response(200, whole.body[:200], {"Content-Length": "9999"})]
    done = streamed(REPLY[protocol]("Done."))
    run = talk(*cuts, done, steps=1, name=NAMES[protocol], stream=True, max_retries=1000)
    assert (run.steps[0].text, run.steps[0].calls, len(run.waits)) == ("Done.", [], len(cuts))


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("tracegrade.models.http.LONGEST_BACKOFF", 0)


@each_protocol
def test_an_error_inside_a_stream_is_judged_as_one_outside(protocol):
    def failing(code):
        replies = [stream([*events_of(REPLY[protocol]("Half a reply"))[:2], ERROR_EVENT[protocol](code)])]
        return talk(*replies, streamed(REPLY[protocol]("Done.")), steps=1, name=NAMES[protocol], stream=True)

    assert failing("overloaded_error").steps[0].text == failing("api_error").steps[0].text == "Done."
    with pytest.raises(RunPaused):
        failing("insufficient_quota")
    with pytest.raises(ContextOverflow):
        failing("context_length_exceeded")
    with pytest.raises(InfrastructureError, match=r"Sorry$"):
        failing("invalid_request_error")


@each_protocol
def test_a_server_that_needs_streaming_gets_it_with_one_note(protocol):
    done = streamed(REPLY[protocol]("Done."))
    run = talk(NEEDS_STREAM, done, steps=2, name=NAMES[protocol], max_retries=0)
    assert [request.get("stream") for request in run.requests] == [None, True, True]
    assert (len(run.client.notes), "stream" in run.client.config) == (1, False)
    for replies, setting in (((NEEDS_STREAM, done), False), ((NEEDS_STREAM, NEEDS_STREAM, done), None)):
        with pytest.raises(InfrastructureError, match="stream mode"):
            talk(*replies, steps=1, name=NAMES[protocol], stream=setting)


def test_without_stream_options_usage_is_unknown():
    done = streamed(completion("Done.", usage=None))
    run = talk(error(422, "Extra inputs are not permitted: stream_options"), done, steps=1, stream=True)
    assert ("stream_options" in run.requests[1], run.steps[0].usage.tokens) == (False, None)


def test_a_server_may_ignore_the_request_to_stream():
    assert talk(completion("Done."), stream=True).steps[0].text == "Done."


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
@pytest.mark.parametrize("place", [{}, {"index": 0}])
def test_whole_calls_under_one_index_stay_apart_with_their_signatures(ids, place):
    function = {"name": "get_order", "arguments": '{"order_id": "A1"}'}
    pieces = [{**place, "id": each, "function": function, "extra_content": {"signature": "s"}} for each in ids]
    run = talk(stream([*(chunk(tool_calls=[piece]) for piece in pieces), chunk("stop")]), completion("Done."))
    assert [(call.tool, call.arguments) for call in run.steps[0].calls] == [LOOK_UP, LOOK_UP]
    assert run.messages[1]["tool_calls"][1]["extra_content"] == {"signature": "s"}


def test_streamed_reasoning_goes_back_whole():
    events = events_of(with_fields(completion(calls=[LOOK_UP]), reasoning_content="Look it up."))
    head = {"type": "reasoning.text", "index": 0}
    details = [{**head, "text": "Look "}, {**head, "text": "it up."}, {**head, "signature": "s"}]
    sent = talk(stream([*(chunk(reasoning_details=[each]) for each in details), *events]), completion("Done.")).messages
    assert sent[1]["reasoning_content"] == "Look it up."
    assert sent[1]["reasoning_details"] == [{**head, "text": "Look it up.", "signature": "s"}]


def test_items_that_the_last_event_leaves_out_are_kept():
    events = events_of(response(calls=[LOOK_UP]))
    events[-1] = {**events[-1], "response": {**events[-1]["response"], "output": []}}
    assert len(talk(stream(events), name=NAMES["openai-responses"]).steps[0].calls) == 1
