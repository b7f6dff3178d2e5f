"""What a scan found, and the rows in which it is shown."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from jostle.evaluation.findings import verdict
from jostle.models.torch_settings import own_settings
from jostle.report import curve_files, scan_page
from jostle.report.contents import FORMAT_VERSION
from jostle.report.page import in_a_frame
from jostle.report.report import Report
from jostle.report.scan_rows import ScanRow


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan:
    """A scan holds one run for each threat that suits the data.

    Attributes:
        reports: The `Report` of each threat, by a name such as "linf" or "rotate", or for a table by its column.
        rows: The figures of each threat, with the one that does most harm first in each group.
        left_out: Why each of the other threats did not apply, by its name.
    """

    reports: Mapping[str, Report]
    rows: list[ScanRow]
    left_out: Mapping[str, str]

    @property
    def verdict(self) -> str:
        """This is the gravest of the runs' verdicts."""
        return verdict(finding for report in self.reports.values() for finding in report.findings)

    def html(self) -> str:
        """Return one self-contained page."""
        with own_settings():
            galleries = {name: report._gallery() for name, report in self.reports.items()}
            return scan_page.as_html(self.rows, self.left_out, self.verdict, galleries)

    def svg(self) -> str:
        """Return the curve of each threat, in one picture."""
        return curve_files.as_svg(scan_page.charts_of(self.rows))

    def csv(self) -> str:
        """Return the accuracy under each threat at each amount, as a table."""
        return curve_files.as_csv_text(self.reports)

    def json(self) -> str:
        rows = [row.figures() for row in self.rows]
        content = {"format_version": FORMAT_VERSION, "verdict": self.verdict, "rows": rows, "left_out": self.left_out}
        return json.dumps(content, allow_nan=False)

    def __repr__(self) -> str:
        return scan_page.as_plain_text(self.rows, self.left_out, self.verdict)

    def _repr_html_(self) -> str:
        return in_a_frame(self.html())
