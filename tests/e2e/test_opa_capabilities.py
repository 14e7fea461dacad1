"""regogate has all that the pinned OPA lists in its capabilities. A failure names what is missing."""

from opa_capabilities import SIGNATURES, signatures


def test_signatures_are_opas():
    """record_opa_answers.py writes the file anew."""
    assert SIGNATURES.read_text().splitlines() == signatures().splitlines()
