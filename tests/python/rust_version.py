"""Checks that `rust-version` in Cargo.toml is enough for every locked dependency."""

import json
import subprocess
import sys


def numbers(version):
    return tuple(int(part) for part in f"{version}.0".split(".")[:3])


metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--locked", "--format-version", "1"]))
packages = [package for package in metadata["packages"] if package["rust_version"]]
declared = next(package["rust_version"] for package in packages if package["id"] == metadata["resolve"]["root"])
newer = [f"{p['name']} needs {p['rust_version']}" for p in packages if numbers(p["rust_version"]) > numbers(declared)]
if newer:
    sys.exit(f"rust-version is {declared}, but {', '.join(newer)}")
print(f"ok: Rust {declared} is enough for all {len(packages)} packages that name a version")
