"""What an evaluation found."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    clean_accuracy: float
    robust_accuracy: float
    interval: tuple[float, float]
    robust: Any
    queries: Any
    errors: Any
    adversarial: Any
    broken_by: dict[str, int]
    settings: dict[str, Any]

    def write(self, folder: Path) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "adversarial"}
        folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format_version": FORMAT_VERSION, **fields}, default=lambda array: array.tolist())
        (folder / "report.json").write_text(text, encoding="utf-8")
