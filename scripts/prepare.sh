# Sourced by the other scripts: builds the program, and puts it, its Python package and the tools on the paths.
# What is slow to make lives in the user's cache, where every checkout finds it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/firesteel
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}

if ! cmp -s "$root/scripts/requirements.txt" "$cache/venv/requirements.txt"; then
    python3 -m venv "$cache/venv"
    "$cache/venv/bin/pip" install --quiet --disable-pip-version-check -r "$root/scripts/requirements.txt"
    cp "$root/scripts/requirements.txt" "$cache/venv/"
fi
export PATH=$root/target/bin:$cache/venv/bin:$PATH

if ! command -v "${PROTOC:-protoc}" > /dev/null; then
    printf '#!/bin/sh\nexec "$(dirname "$0")/python" -m grpc_tools.protoc "$@"\n' > "$cache/venv/bin/protoc"
    chmod +x "$cache/venv/bin/protoc"
fi

# Cargo goes by file times, and would take another checkout's newer build for this one's.
if [ "$(cat "$CARGO_TARGET_DIR/checkout" 2> /dev/null || echo "$root")" != "$root" ]; then
    find "$root/crates" \( -name lib.rs -o -name main.rs \) -exec touch {} +
fi
mkdir -p "$CARGO_TARGET_DIR"
echo "$root" > "$CARGO_TARGET_DIR/checkout"

# A copy, so that another checkout's build cannot change the program under a running test.
(cd "$root" && cargo build --release -p firesteel-dependencies -p firesteel-cli)
mkdir -p "$root/target/bin"
install "$CARGO_TARGET_DIR/release/firesteel" "$root/target/bin/"

export FIRESTEEL_BINARY=$root/target/bin/firesteel PYSPARK_PYTHON=$cache/venv/bin/python PYTHONPATH=$root/python
