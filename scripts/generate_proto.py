"""Write ravenna/proto/ from proto/, or with --check fail if it is out of date."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent


def generated(root: Path) -> dict[str, bytes]:
    """Read the generated modules and stubs under a root. Returns their contents by file name."""
    return {path.name: path.read_bytes() for path in root.glob("ravenna/proto/*_pb2.py*")}


def generate(root: Path) -> None:
    """Compile this checkout's .proto files into `root`/ravenna/proto/."""
    sources = sorted(map(str, ROOT.glob("proto/**/*.proto")))
    if protoc.main(["protoc", f"-I{ROOT / 'proto'}", f"--python_out={root}", f"--pyi_out={root}", *sources]):
        sys.exit("protoc failed")


if __name__ == "__main__":
    if "--check" in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            generate(Path(scratch))
            if generated(Path(scratch)) != generated(ROOT):
                sys.exit("ravenna/proto/ is out of date: run `make proto`")
    else:
        generate(ROOT)
