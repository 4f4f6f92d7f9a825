#!/usr/bin/env bash
# Runs the README's program and examples/bank.rs as a user would: from a crate outside the
# workspace, with Annalist's default features.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
crate=$(mktemp -d)
trap 'rm -rf "$crate"' EXIT

mkdir -p "$crate/src/bin"
cp "$root/Cargo.lock" "$crate/"
cp "$root/examples/bank.rs" "$crate/src/bin/"
sed -n '/^```rust$/,/^```$/{/^```/!p;}' "$root/README.md" >"$crate/src/bin/readme.rs"
cat >"$crate/Cargo.toml" <<TOML
[package]
name = "outside"
edition = "2024"

[dependencies]
annalist = { path = "$root/runtime" }
futures = "0.3"
serde = { version = "1", features = ["derive"] }
tokio = { version = "1", features = ["full"] }

[profile.dev]
debug = false
TOML

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
cd "$crate"
cargo run --quiet --bin bank -- "$crate/bank"
for _ in first second; do
  printed=$(cargo run --quiet --bin readme)
  [ "$printed" = "balance: 100" ] || { echo "the README's program printed: $printed" >&2 && exit 1; }
done
echo "The README's program and bank.rs pass in an outside crate."
