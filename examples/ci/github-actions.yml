# Copy to .github/workflows/. It runs the suite on each pull request and on main, and holds a pull request to
# gate.toml and to the run of the commit of main that it builds on. Main's runs are kept in the cache, as runs/.
# It expects tracegrade in requirements.txt.
name: agent
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1" # a weekly run that reuses nothing, to see changes in the model itself

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the baseline is found by its commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt

      - name: Fetch main's runs
        uses: actions/cache/restore@v4
        with:
          path: runs
          key: agent-runs-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agent-runs-

      - name: Run the suite
        id: run
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # Exit 3 means that attempts errored. The gate says whether that matters.
        run: |
          reuse=()
          if [ -d runs ] && [ "$GITHUB_EVENT_NAME" != schedule ]; then reuse=(--reuse runs); fi
          tracegrade run suite.py --model openai/gpt-4.1-mini "${reuse[@]}" \
            --label "$GITHUB_EVENT_NAME $GITHUB_REF_NAME" --out run.db || [ $? -eq 3 ]

      - name: Gate
        run: |
          baseline=()
          if [ -d runs ] && [ "$GITHUB_EVENT_NAME" = pull_request ]; then
            baseline=(--baseline runs --max-regression 0.05 --common-tasks)
          fi
          tracegrade gate run.db --config gate.toml "${baseline[@]}" --junit gate.xml --markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Show the history
        if: ${{ !cancelled() && steps.run.outcome == 'success' }}
        run: |
          mkdir -p runs
          cp run.db "runs/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT.db"
          find runs -name '*.db' | sort -V | head -n -100 | xargs -r rm # keep the latest 100
          tracegrade history runs --last 10 --markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Keep main's runs
        if: ${{ !cancelled() && steps.run.outcome == 'success' && github.event_name != 'pull_request' }}
        uses: actions/cache/save@v4
        with:
          path: runs
          key: agent-runs-${{ github.run_id }}-${{ github.run_attempt }}

      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: agent-run
          path: |
            run.db
            gate.xml
