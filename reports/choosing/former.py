"""A plugin that sets release 0.1's formula beside today's, in one record and one pass over the data."""

import vprobe
from vprobe.measures.gap_score import gap_score
from vprobe.measures.subject import Subject


@vprobe.register_measure(accuracy_drop=True)
def former_gap_score(subject: Subject) -> vprobe.Estimate:
    """As `--stand-ins alterations`."""
    return gap_score(subject, stand_ins="alterations")
