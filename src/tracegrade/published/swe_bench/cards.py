"""The cards of SWE-bench's variants."""

from ..card import SuiteCard

_ROWS = "a JSON Lines or Parquet file of its rows, or a folder that holds one, with repositories.yaml beside it"
_NEEDS = (
    "git, and bubblewrap or a container engine",
    "for each repository, a clone, folder or archive, and a Python environment or an image",
)
_MEASURES = "resolving real issues of software projects by changing their code"
_FORGERY = "Code under test runs in the tests' process, so code that is written to deceive can forge their result."

CARDS = (
    SuiteCard(
        name="swe-bench-verified",
        title="SWE-bench Verified (rules of swebench 5.0.2)",
        source="https://github.com/SWE-bench/SWE-bench",
        measures=_MEASURES,
        tasks="500",
        verification="hidden tests: each FAIL_TO_PASS passes, and each PASS_TO_PASS passes or is skipped",
        data=_ROWS,
        needs=_NEEDS,
        weaknesses=(
            "Some tests are flawed: they reject correct fixes that differ from the reference, or accept wrong ones.",
            "The issues and their fixes have long been public, so models may have been trained on them.",
            "Tests that need the network cannot pass in the sandbox; their instances end as errored.",
            _FORGERY,
        ),
        loader="tracegrade.published.swe_bench.suite:load_verified",
    ),
    SuiteCard(
        name="swe-bench-pro",
        title="SWE-bench Pro, public set",
        source="https://github.com/scaleapi/SWE-bench_Pro-os",
        measures=_MEASURES,
        tasks="731",
        verification="hidden tests, by each instance's own script and parser: every listed test passes",
        data=_ROWS,
        needs=(*_NEEDS, "upstream's run_scripts folder beside the rows"),
        weaknesses=(
            "Scripts that install packages, or write outside the checkout and /tmp, cannot do so in the sandbox.",
            _FORGERY,
        ),
        loader="tracegrade.published.swe_bench.suite:load_pro",
    ),
    SuiteCard(
        name="swe-bench-live",
        title="SWE-bench-Live, Linux instances",
        source="https://github.com/microsoft/SWE-bench-Live",
        measures=_MEASURES,
        tasks="a number that grows",
        verification="hidden tests, by each row's own commands: each FAIL_TO_PASS passes, and no PASS_TO_PASS fails",
        data=_ROWS,
        needs=_NEEDS,
        weaknesses=(
            "A PASS_TO_PASS test that no longer runs at all is not held against a patch.",
            "The set changes over time, so scores compare only on the same rows.",
            _FORGERY,
        ),
        loader="tracegrade.published.swe_bench.suite:load_live",
    ),
)
