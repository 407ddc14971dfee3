"""The study's mechanics. This file imports no library, but sets what two of them read on import."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports usage otherwise
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: torch trains faster on Linux
