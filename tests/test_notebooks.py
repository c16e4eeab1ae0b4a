"""Runs and results as HTML, and a run's tables through Arrow."""

import copy
import io
import json
import pickle
from html.parser import HTMLParser

import msgspec
import pytest
from ruamel.yaml import YAML

import tracegrade as tg

MARKUP = '<img src=x onerror="alert(1)"> $1 & $2'


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text, self.html = set(), "", shown._repr_html_()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    desk = tg.Environment(state={"note": ""})

    @desk.tool
    def note(state, text: str) -> str:
        """Keep a note."""
        state["note"] = text
        return text

    def agent(conversation, tools):
        tools.note(text=MARKUP)
        return MARKUP

    tasks = [tg.Task(MARKUP, MARKUP, reference=[tg.call("note", text="hi")], tags=[MARKUP])]
    tasks += [tg.Task(f"t{at}", "Hi.", expect={"/note": MARKUP}) for at in range(59)]
    out = tmp_path_factory.mktemp("runs") / "run.db"
    return tg.evaluate(tg.Suite(MARKUP, desk, tasks), agent=agent, trials=1, out=out, label=MARKUP)


def test_each_shows_its_figures_and_users_text_as_text(run):
    attempt = run.attempt(MARKUP)
    for shown, expected in [
        (run, "98.3%"),
        (tg.summarize(run), "And 10 more rows."),
        (tg.compare(run, run), "No detectable difference"),
        (tg.history(run.path.parent), "Never passed"),
        (tg.show(run, MARKUP), "trial 0: failed"),
        (attempt, "wrong_arguments"),
        (attempt.trace, "~ /note"),
    ]:
        page = Page(shown)
        assert expected in page.text
        assert MARKUP in page.text
        assert page.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "ul", "li", "style", "class"}


def test_a_long_trace_is_cut_and_says_so(run):
    trace = run.attempt(MARKUP).trace
    steps = [msgspec.structs.replace(trace.steps[-1], index=at + 1, text="<" * 5000) for at in range(1000)]
    page = Page(msgspec.structs.replace(trace, events=steps))
    assert len(page.html) < 300_000
    assert page.text.endswith("more lines.")


def test_a_result_is_a_dict_for_every_other_purpose(run):
    result = tg.compare(run, run)
    plain = json.loads(json.dumps(result))
    assert result == plain == msgspec.json.decode(msgspec.json.encode(result))
    assert repr(result) == repr(plain)
    assert {type(each) for each in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result), result | {})} == {dict}
    YAML(typ="safe").dump(result, text := io.StringIO())
    assert YAML(typ="safe").load(text.getvalue()) == plain
    yaml = pytest.importorskip("yaml")
    assert yaml.safe_load(yaml.safe_dump(tg.compare(run, run))) == yaml.safe_load(yaml.dump(result)) == plain
    del result["runs"]
    assert result._repr_html_() is None


@pytest.mark.parametrize("name", ["attempts", "steps", "calls"])
def test_a_table_is_the_one_that_export_writes(run, tmp_path, name):
    parquet = pytest.importorskip("pyarrow.parquet")
    tg.export(run, tmp_path / "table.parquet", table=name)
    assert run.table(name).equals(parquet.read_table(tmp_path / "table.parquet"))
    assert run.table(name).num_rows == (120 if name == "steps" else 60)
    with pytest.raises(tg.InputError, match="there are: attempts, steps, calls"):
        run.table("turns")
