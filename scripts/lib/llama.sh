# shellcheck shell=bash
# llama.cpp's server and a small model for it, which the gateway is tested against.
# shellcheck source=tools.sh
[ -n "${python_tools:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

llama_build=9222
llama_prefix=$dev_cache/llama.cpp-$llama_build
tiny_model=$dev_cache/smollm2-135m-instruct.gguf

write_tiny_model() {
  local scratch=$tiny_model.partial
  if [ -e "$tiny_model" ]; then return; fi
  say "Writing $tiny_model (once)"
  rm -rf "$scratch"
  # Harbor brings huggingface_hub, PyYAML and tqdm.
  "$python_tools/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps \
    --target "$scratch" gguf==0.19.0 ml_dtypes==0.7.0 numpy==2.4.6 safetensors==0.8.0 >&2
  PYTHONPATH=$scratch HF_HUB_CACHE=$scratch/hub HF_HUB_DISABLE_TELEMETRY=1 \
    "$python_tools/bin/python" "$checkout/tests/support/tiny_model.py" "$scratch/model.gguf" >&2
  mv "$scratch/model.gguf" "$tiny_model"
  rm -rf "$scratch"
}

ensure_llama() {
  if [ -z "${BENCH_TEST_LLAMA_SERVER:-}" ]; then
    with_lock llama install_conda_packages llama.cpp "$llama_prefix" \
      "Install micromamba, or name a llama-server in BENCH_TEST_LLAMA_SERVER, then run this again." \
      "llama.cpp=$llama_build=cpu*"
    export BENCH_TEST_LLAMA_SERVER=$llama_prefix/bin/llama-server
  fi
  with_lock llama write_tiny_model
  export BENCH_TEST_TINY_MODEL=$tiny_model
}
