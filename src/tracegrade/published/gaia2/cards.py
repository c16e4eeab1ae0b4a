"""The card of Gaia2."""

from ..card import SuiteCard

CARDS = (
    SuiteCard(
        name="gaia2",
        title="Gaia2, on meta-agents-research-environments 1.2.0",
        source="https://github.com/facebookresearch/meta-agents-research-environments",
        measures="working a phone's apps for a user while time passes and events arrive",
        tasks="800",
        verification="upstream's judge: each write against the oracle's, in order and on time; free text by a model",
        data="a scenario's JSON file, a JSON Lines or Parquet file of the dataset's rows, or a folder of these",
        needs=(
            "meta-agents-research-environments 1.2.0, here or under the python in TRACEGRADE_GAIA2_PYTHON",
            "--judge, for free text",
            "a copy of the gaia2_filesystem dataset's demo_filesystem folder in DEMO_FS_PATH, for files' contents",
        ),
        weaknesses=(
            "Without --judge, an attempt whose free text has to be judged is unscored.",
            "A call takes one simulated second, however slow the model, so time scenarios are easier than upstream.",
            "The agent-to-agent and noise capabilities are not run, so there is no official overall score.",
            "Writes must equal the oracle's in number, so a mistake that is fixed still fails.",
        ),
        loader="tracegrade.published.gaia2.suite:load",
    ),
)
