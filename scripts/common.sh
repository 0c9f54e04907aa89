# shellcheck shell=bash
# Sourced by the other scripts: moves to the top of the source tree, and finds cargo.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
if ! command -v cargo > /dev/null; then
  echo "tallyprof needs Rust 1.95 or later, and cargo was not found. Get it from https://rustup.rs" >&2
  exit 1
fi
# shellcheck disable=SC2034 # for the scripts that source this one
target=${CARGO_TARGET_DIR:-$PWD/target}

install_test_packages() {
  local packages
  mapfile -t packages < <(grep '^[a-z0-9]' scripts/test-packages.txt)
  scripts/install "${packages[@]}"
}

# The linter, type checker and browser driver of the HTML page. Building and using tallyprof need none of them.
page=crates/report/page
install_page_tools() {
  command -v npm > /dev/null || scripts/install nodejs npm
  [[ -n ${CHROMIUM:-} ]] || scripts/install chromium
  [[ $page/node_modules/.package-lock.json -nt $page/package-lock.json ]] ||
    npm --prefix "$page" ci --no-audit --no-fund --ignore-scripts >&2
}
