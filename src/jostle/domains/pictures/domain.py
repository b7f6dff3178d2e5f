"""The domain of pictures. Other 8-bit data belongs to it too, since it has the same scales and grid."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.data.delimited import CSV_SUFFIXES, read_sheet
from jostle.data.source import Source
from jostle.domains.arrays.domain import ATTACKS, Arrays
from jostle.domains.arrays.problem import ball_problem, begin_draft
from jostle.domains.pictures import wrong_preprocessing
from jostle.domains.pictures.example_files import PngFiles, RoundedPngFiles, fits_png
from jostle.domains.pictures.files import as_picture, as_png, is_picture, lists_images, open_folder, open_listed
from jostle.domains.pictures.held import open_held
from jostle.domains.pictures.patches.problem import asks_for_a_patch, refuse_what_a_patch_excludes, with_a_patch
from jostle.domains.pictures.patches.strategy import patch_strategy
from jostle.domains.pictures.patches.threat import PATCH, PatchThreat
from jostle.domains.pictures.patches.wording import PatchWording, places_in_words
from jostle.domains.pictures.preprocessing import for_reading
from jostle.domains.pictures.problem import prepare_pictures
from jostle.domains.pictures.transforms.catalogue import TRANSFORMS
from jostle.domains.pictures.transforms.problem import refuse_options_of_a_ball, with_transforms
from jostle.domains.pictures.transforms.threat import TransformThreat, canvas_of
from jostle.domains.pictures.transforms.wording import TransformWording
from jostle.errors import InputError
from jostle.evaluation.stage import Strategy
from jostle.evaluation.strategies.ball import Additions, ball_strategy
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.strategies.parameters import parameter_strategy
from jostle.models.card import Card
from jostle.problem.example_files import ExampleFiles
from jostle.problem.options import Options
from jostle.problem.problem import BuildProblem, Labelling, Panel, Problem, ScannedThreat
from jostle.problem.wording import SearchedThreat, Wording
from jostle.spaces import NORMS
from jostle.threats import BallThreat, Threat

_ACCIDENTS = "What can happen to a picture"
_MOST_SIDE = 224  # A picture in the gallery is at most so many pixels wide or high.


@dataclass(frozen=True)
class Pictures(Arrays):
    off_the_grid: bool = False  # The data has 8 bits, and the search goes between its levels.

    name = "pictures"
    threats = *Arrays.threats, TransformThreat, PatchThreat

    @classmethod
    def read(cls, x: Any, card: Card, options: Options) -> Source | None:
        if not isinstance(x, str | Path):
            return open_held(x, card, options)
        path = Path(x)
        if path.is_dir():
            return open_folder(path, for_reading(card, options.pictures), options.label)
        may_list_images = path.suffix.lower() in CSV_SUFFIXES and options.threat.features is None and not card.columns
        if may_list_images and lists_images(read_sheet(path, most_rows=20)):
            return open_listed(read_sheet(path), for_reading(card, options.pictures), options.label)
        return None

    @classmethod
    def claims(cls, data: Any, card: Card, options: Options) -> bool:
        if not isinstance(data, Source):
            return False
        example = data.read(0, 1)
        has_8_bits = example.dtype == torch.uint8 or data.levels or data.names
        model_takes_pictures = card.resize or card.takes_bytes or card.pixel_range or card.channel_order
        return bool(has_8_bits or model_takes_pictures or options.pictures.given) or is_picture(example.shape[1:])

    @classmethod
    def problem(cls, model: Any, data: Any, x: Any, options: Options, labelling: Labelling) -> Problem:
        draft, transforms = begin_draft(model, data, x, options), options.threat.threat
        is_a_patch = asks_for_a_patch(transforms)
        if transforms is not None:
            (refuse_what_a_patch_excludes if is_a_patch else refuse_options_of_a_ball)(options)
            draft.asked = replace(draft.asked, radii=[0])
        off_the_grid = prepare_pictures(draft, options.pictures, labelling)
        problem = ball_problem(draft, Pictures(draft.byte_scale, off_the_grid))
        if is_a_patch:
            return with_a_patch(problem, transforms)
        return problem if transforms is None else with_transforms(problem, transforms)

    def candidates(self, given: Any, problem: Problem) -> Sequence[Tensor]:
        threat = problem.threats[0]
        if not isinstance(threat, TransformThreat):
            return super().candidates(given, problem)
        if not isinstance(given, Mapping):
            raise InputError("Under a transform, candidates are amounts. Pass a run's folder, or its `parameters`.")
        return [threat.points_from(given, problem.source.count)]

    def value_limits(self, threat: Threat) -> BallThreat:
        return canvas_of(threat)

    def strategy(self, threat: Threat, options: StrategyOptions) -> Strategy:
        if isinstance(threat, TransformThreat):
            return parameter_strategy(options, (wrong_preprocessing.DIAGNOSTIC,))
        additions = Additions((wrong_preprocessing.DIAGNOSTIC, *Additions.diagnostics))
        return (patch_strategy if isinstance(threat, PatchThreat) else ball_strategy)(options, additions)

    def scanned(self, problem: Problem, build: BuildProblem) -> list[ScannedThreat]:
        attacks = super().scanned(problem, build)
        if not is_picture(problem.source.read(0, 1).shape[1:]):
            return attacks

        def under(name: str) -> Problem:
            return with_transforms(build(threat="rotate"), name)  # All transforms share one problem's pictures.

        accidents = [
            ScannedThreat(name, kind.noun[0].upper() + kind.noun[1:], _ACCIDENTS, partial(under, name))
            for name, kind in TRANSFORMS.items()
        ]
        return [*accidents, *attacks, ScannedThreat(PATCH, "A sticker (patch)", ATTACKS, partial(build, threat=PATCH))]

    def obstacle_to_resuming(self, earlier_settings: Mapping[str, Any]) -> str | None:
        # Leaving the grid also turns uint8 data into floats.
        if self.off_the_grid and earlier_settings["grid"] and not earlier_settings["eps"]:
            return "the grid, which that run kept to (for 8-bit data, pass --levels 256, or levels=256)"
        return None

    def wording(self, name: str) -> type[Wording]:
        if name == PATCH:
            return PatchWording
        return super().wording(name) if name in NORMS else TransformWording

    def changes_in_words(self, threat: Threat, searched: SearchedThreat, clean: Tensor, points: Tensor) -> list[str]:
        if isinstance(threat, PatchThreat):
            return places_in_words(points, clean)
        return [threat.in_words(point) for point in points] if isinstance(threat, TransformThreat) else []

    def panels(self, threat: Threat, clean: Tensor, example: Tensor) -> list[Panel]:
        """A transform is plain to see, so its difference from the clean picture is left out."""
        panels = super().panels(threat, clean, example)
        return [panels[0], panels[-1]] if isinstance(threat, TransformThreat) else panels

    def _panel(self, role: str, values: Tensor) -> Panel:
        if (picture := as_picture(values)) is None:
            return super()._panel(role, values)
        if (side := max(picture.shape)) > _MOST_SIDE:
            picture = F.interpolate(picture[None], [max(1, n * _MOST_SIDE // side) for n in picture.shape[1:]])[0]
        return Panel(
            role, png="data:image/png;base64," + base64.b64encode(as_png((picture * 255).round().byte())).decode()
        )

    def example_files(self, folder: Path, problem: Problem) -> ExampleFiles:
        grid, names = canvas_of(problem.threats[0]), problem.source.names
        if self.off_the_grid:
            grid = replace(grid, density=255 / (grid.upper - grid.lower))
        is_transformed_off_the_grid = self.off_the_grid and isinstance(problem.threats[0], TransformThreat)
        if is_transformed_off_the_grid or not fits_png(grid, problem.source.read(0, 1).shape[1:]):
            return super().example_files(folder, problem)
        return (
            RoundedPngFiles(folder, grid, names, problem.objective)
            if self.off_the_grid
            else PngFiles(folder, grid, names)
        )
