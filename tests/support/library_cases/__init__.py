"""What the library's calls must do on any arrays: test_calls.py and test_calls_gpu.py both run it."""

import pytest

from library_cases.conv import ConvCases
from library_cases.matmul import MatmulCases
from library_cases.other_calls import OtherCallCases


@pytest.mark.usefixtures("launches")
class OnAnyArrays(ConvCases, OtherCallCases, MatmulCases):
    """For any `kit`. Each new shape or layout may cost a compilation."""
