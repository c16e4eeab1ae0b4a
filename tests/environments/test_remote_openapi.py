"""From an OpenAPI document to tools, and from their calls to requests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tracegrade import InputError, Limits, OpenAPIEnvironment, Suite, Task, evaluate
from tracegrade._util.secrets import anonymous

KEY = "key-0123456789abcdef"
TEXT = {"type": "string"}
FORM = "application/x-www-form-urlencoded"
NODE = {"$ref": "#/components/schemas/Node"}
SCHEMAS = {
    "Node": {
        "type": "object",
        "required": ["id", "size"],
        "properties": {
            "id": {"type": "string", "readOnly": True},
            "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
            "nullable": {"type": "string", "nullable": True},
            "parent": {"allOf": [NODE], "nullable": True},
        },
    },
    "Loop": {"$ref": "#/components/schemas/Loop"},
}


class Echo(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        self.server.seen.append((self.command, self.path, body, self.headers))
        last = self.path.rpartition("/")[2]
        if last == "hang":
            self.server.released.wait()
        if last in ("hang", "drop"):
            return
        places = {"here": "/v1/things/fine", "away": self.server.elsewhere, "circle": self.path}
        self.send_response(int(last) if last.isdigit() else 302 if last in places else 200)
        self.send_header("Location", places.get(last, ""))
        self.send_header("Content-Type", "text/html" if last == "html" else "application/json")
        self.end_headers()
        text = "<html>" if last in ("html", "rubbish") else json.dumps({"you": self.headers["Authorization"]})
        self.wfile.write(b"" if last == "204" else text.encode())

    do_GET = do_POST = do_QUERY = do_COPY = respond

    def log_message(self, *details):
        pass


def start_echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen, server.released, server.elsewhere = [], threading.Event(), ""
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


echo = pytest.fixture(start_echo, name="echo")
other = pytest.fixture(start_echo, name="other")


def api(server, paths, **options):
    spec = (
        {"openapi": "3.0.3", "paths": paths, "components": {"schemas": SCHEMAS}} if isinstance(paths, dict) else paths
    )
    defaults = {"base_url": server.url, "reset": lambda server: None, "read_state": lambda server: {"fine": True}}
    return OpenAPIEnvironment(spec, **defaults | options)


def posting(schema, media_type="application/json", **more):
    return {"post": {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}, **more}}


def attempts_at(environment, calls, out, **options):
    def agent(conversation, tools):
        tools.call(*calls[int(conversation.task)])
        return "Done."

    tasks = [Task(str(at), prompt="Go.", expect={"/fine": True}) for at in range(len(calls))]
    run = evaluate(Suite("api", environment, tasks), agent=agent, trials=1, out=out, **options)
    return [run.attempt(task.id) for task in tasks]


def test_parameters_and_bodies_are_flattened_and_sent_where_they_belong(echo, out):
    array = {"type": "array", "items": TEXT}
    parameters = [
        {"in": "query", "name": "id", "schema": array},
        {"in": "query", "name": "tags", "schema": array, "explode": False},
        {"in": "query", "name": "where", "schema": {"type": "object"}, "style": "deepObject"},
        {"in": "query", "name": "dry", "schema": {"type": "boolean"}},
        {"in": "header", "name": "X-Reason", "schema": TEXT},
        {"in": "header", "name": "X-Key", "schema": TEXT, "required": True},
    ]
    paths = {
        "/things/{id}": {"get": {"parameters": parameters}},
        "/nodes": posting({"allOf": [NODE, {"properties": {"note": TEXT}}]}, operationId="nodes.add"),
        "/forms": posting({"properties": {"a": TEXT, "b": array}}, FORM),
        "/lists": posting(array),
        "/clash/{a}": posting({"properties": {"a": TEXT}}),
    }
    environment = api(echo, paths, headers={"x-key": KEY})
    tools = environment.tools
    assert {name: (tool.info.kind, list(tool.parameters["properties"])) for name, tool in tools.items()} == {
        "get_things_id": ("read", ["id", "id_query", "tags", "where", "dry", "X-Reason"]),
        "nodes_add": (None, ["size", "nullable", "parent", "note"]),
        "post_forms": (None, ["a", "b"]),
        "post_lists": (None, ["body"]),
        "post_clash_a": (None, ["a", "body"]),
    }
    query = {"id_query": ["1", "&"], "tags": ["a", "b"], "where": {"n": 1}, "dry": True}
    node = {"size": 1, "nullable": None, "parent": {"size": 2, "parent": None}}
    calls = [
        ("get_things_id", {"id": "../a b?é#%2F", **query, "X-Reason": "why"}),
        ("nodes_add", node),
        ("post_forms", {"a": "x=y", "b": ["1", "2"]}),
        ("post_lists", {"body": ["x"]}),
        ("post_clash_a", {"a": "x", "body": {"a": "y"}}),
    ]
    attempts_at(environment, calls, out)
    assert [each[:3] for each in echo.seen] == [
        ("GET", "/v1/things/..%2Fa%20b%3F%C3%A9%23%252F?id=1&id=%26&tags=a%2Cb&where%5Bn%5D=1&dry=true", ""),
        ("POST", "/v1/nodes", json.dumps(node)),
        ("POST", "/v1/forms", "a=x%3Dy&b=1&b=2"),
        ("POST", "/v1/lists", '["x"]'),
        ("POST", "/v1/clash/x", '{"a": "y"}'),
    ]
    assert (echo.seen[0][3]["X-Reason"], echo.seen[0][3]["X-Key"]) == ("why", KEY)
    assert echo.seen[2][3]["Content-Type"] == FORM

    for wrong in ({}, {"size": 0}, {"size": True}, {"size": 1, "id": "a"}, {"size": 1, "parent": {"size": "2"}}):
        with pytest.raises(ValueError):
            tools["nodes_add"].bind(wrong)
    for wrong in ({"id": ".."}, {"id": "."}, {"id": ""}, {"id": "a", "X-Reason": "a\r\nb"}):
        with pytest.raises(ValueError, match=r"cannot be|only printable"):
            tools["get_things_id"].bind(wrong)


def test_what_each_answer_means(echo, other, out):
    echo.elsewhere = other.url
    responses = {"200": {"content": {"application/json": {}}}}
    paths = {"/things/{id}": {"get": {"operationId": "get", "responses": responses}}}
    environment = api(echo, paths, headers={"Authorization": f"Bearer {KEY}"})
    outages = {
        "503": "answered HTTP 503",
        "drop": "gave no proper answer",
        "hang": "did not answer within 2 seconds",
        "rubbish": "broken JSON: <html>",
        "html": "broken JSON: <html>",
        "away": "leads to another server",
        "circle": "redirected more than 5 times",
    }
    replies = {"404": "tool_error", "500": "exception", "204": None, "here": None, "fine": None}
    names = [*outages, *replies]
    made = attempts_at(environment, [("get", {"id": name}) for name in names], out, limits=Limits(tool_timeout=2))
    attempts = dict(zip(names, made, strict=True))
    for name, message in outages.items():
        assert attempts[name].status == "errored" and message in attempts[name].trace.error
    for name, error in replies.items():
        assert (attempts[name].status, attempts[name].trace.calls[0].error) == ("passed", error), attempts[
            name
        ].trace.error
    assert anonymous(attempts["here"].trace.calls[0].result) == '{"you": "[redacted]"}'
    assert other.seen == []
    assert KEY.encode() not in out.read_bytes()


def test_a_reference_to_another_document_is_never_fetched(echo):
    paths = {"/a": posting({"properties": {"a": {"items": {"$ref": f"{echo.url}/schema"}}}}), "/b": {"get": {}}}
    with pytest.raises(InputError, match=r"POST /a: .* never fetched\. Fix it, or exclude 'post_a'"):
        api(echo, paths)
    assert (
        list(api(echo, paths, exclude=["post_a"]).tools) == list(api(echo, paths, include="get_*").tools) == ["get_b"]
    )
    assert echo.seen == []


def test_yaml_dates_and_words_stay_text(echo, tmp_path):
    (spec := tmp_path / "api.yml").write_text(
        "openapi: 3.1.0\npaths:\n  /a:\n    get:\n      parameters:\n"
        "        - {in: query, name: on, schema: {type: [string, 'null'], enum: [2026-01-01, no, null]}}\n"
    )
    assert api(echo, spec).tools["get_a"].parameters["properties"]["on"]["enum"] == ["2026-01-01", "no", None]


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ({"/a": posting({"$ref": "#/nothing"})}, {}, "leads nowhere"),
        ({"/a": posting({"$ref": "#/components/schemas/Loop"})}, {}, "leads only to itself"),
        ({"/a": posting({}, "multipart/form-data")}, {}, "only JSON and forms"),
        ({"/a": posting({"type": "text"})}, {}, "its schema cannot be used"),
        ({"/a": {"get": {"parameters": [{"name": "a"}]}}}, {}, "not valid OpenAPI"),
        ({"/a": 7}, {}, "paths cannot be read"),
        ({}, {}, "offers no tool"),
        ("missing.yaml", {}, "no such file"),
        (__file__, {}, "cannot be read as JSON or YAML"),
        ({"/a": {"get": {}}}, {"tool_options": {"get_b": {}}}, "names no tool with 'get_b'"),
        ({"/a": {"get": {}}}, {"tool_options": {"get_a": {"free_text": ["x"]}}}, "has no argument x"),
        ({"/a": {"get": {}}}, {"tool_options": {"get_a": {"kind": "reed"}}}, "kind must be"),
        ({"/a": {"get": {}}}, {"headers": {"X-Key": "a\nb"}}, "cannot be sent"),
        ({"/a": {"get": {}}}, {"base_url": "nowhere"}, "must look like"),
        ({"/a": {"get": {}}}, {"replayable": "no"}, "True or False"),
    ],
)
def test_bad_input(echo, paths, options, message):
    with pytest.raises(InputError, match=message):
        api(echo, paths, **options)


@pytest.mark.parametrize("path", ["/subscriptions", "/subscriptions/{items}"])
def test_nested_form_fields_are_written_as_stripes_clients_write_them(echo, out, path):
    values = {"items": [{"price": "p", "tax_rates": ["a", "b"]}, {"deleted": True}], "expand": ["x"], "as_json": [1]}
    encoding = {
        "items": {"style": "deepObject", "explode": True},
        "expand": {"style": "deepObject"},
        "as_json": {"contentType": "application/json"},
    }
    media = {"schema": {"properties": {name: {} for name in values}}, "encoding": encoding}
    paths = {path: {"post": {"operationId": "subscribe", "requestBody": {"content": {FORM: media}}}}}
    attempts_at(api(echo, paths), [("subscribe", {"items": "1", "body": values} if "{" in path else values)], out)
    assert unquote(echo.seen[0][2]).split("&") == [
        *("items[0][price]=p", "items[0][tax_rates][0]=a", "items[0][tax_rates][1]=b", "items[1][deleted]=true"),
        *("expand[0]=x", "as_json=[1]"),
    ]


def test_openapi_3_2_has_more_methods_whole_query_strings_and_shared_media_types(echo, out):
    def whole_query(media_type, **media):
        return {"parameters": [{"in": "querystring", "name": "q", "content": {media_type: media}}]}

    shared = {"$ref": "https://shop.test/api#/components/mediaTypes/Search"}
    spec = {
        "openapi": "3.2.0",
        "$self": "https://shop.test/api",
        "components": {"mediaTypes": {"Search": {"schema": {"properties": {"text": TEXT}}}}},
        "paths": {
            "/a": {
                "query": {"requestBody": {"content": {"application/json": shared}}},
                "get": whole_query(FORM, schema={"type": "object"}, encoding={"where": {"style": "deepObject"}}),
                "additionalOperations": {"COPY": whole_query("application/json")},
            }
        },
    }
    (path := out.with_name("api.json")).write_text(json.dumps(spec))
    environment = api(echo, path)
    kinds = {name: tool.info.kind for name, tool in environment.tools.items()}
    assert kinds == {"query_a": "read", "get_a": "read", "copy_a": None}
    calls = [("query_a", {"text": "x"}), ("get_a", {"q": {"n": 1, "where": {"a": "&"}}}), ("copy_a", {"q": ["&"]})]
    attempts_at(environment, calls, out)
    assert [each[:3] for each in echo.seen] == [
        ("QUERY", "/v1/a", '{"text": "x"}'),
        ("GET", "/v1/a?n=1&where%5Ba%5D=%26", ""),
        ("COPY", "/v1/a?%5B%22%26%22%5D", ""),
    ]
