# Sourced by .ci/run and `make heavy`. Provides llama-server and SmolLM2-135M for tests/test_real_model.py, which starts the server.
model_tools=../shared/tools
cache="${XDG_CACHE_HOME:-$HOME/.cache}/tracegrade-ci"

if [ -f "$model_tools/smollm_gguf.py" ] && command -v micromamba >/dev/null; then
  mkdir -p "$cache"
  if [ ! -x "$cache/llama/bin/llama-server" ]; then
    micromamba create --yes --quiet --prefix "$cache/llama" --channel conda-forge 'llama.cpp=*=cpu*'
  fi
  if [ ! -f "$cache/smollm2-135m.gguf" ]; then
    .tools/uv/bin/uv run --quiet --no-project "$model_tools/smollm_gguf.py" \
      HuggingFaceTB/SmolLM2-135M-Instruct "$cache/partial.gguf"
    mv "$cache/partial.gguf" "$cache/smollm2-135m.gguf"
  fi
  export LLAMA_SERVER="$cache/llama/bin/llama-server"
  export LLAMA_MODEL="$cache/smollm2-135m.gguf"
  export LLAMA_TEMPLATE="$PWD/$model_tools/smollm_tools.jinja"
else
  echo "No micromamba or no model converter: the real-model tests will be skipped." >&2
fi
