"""Turn pip's installation report, on standard input, into constraints.txt. See `make lock`."""

import json
import sys

# These depend on torch's CUDA build, which pins them.
LEFT_TO_TORCH = ("nvidia-", "cuda-", "triton")

if __name__ == "__main__":
    packages = [item["metadata"] for item in json.load(sys.stdin)["install"]]
    versions = {item["name"].lower().replace("_", "-"): item["version"] for item in packages}
    print("# The versions in the Docker image. `make lock` writes this file.")
    for name, version in sorted(versions.items()):
        if name != "padchannel" and not name.startswith(LEFT_TO_TORCH):
            print(f"{name}=={version.partition('+')[0]}")
