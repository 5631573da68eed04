"""Which recordings an export leaves out as suspected copies."""

from itertools import pairwise, permutations

import pytest

from tellapart.export.open_items import find_duplicates
from tellapart.identity.records import SpeakerKey
from tellapart.identity.review_items import describe_duplicates
from tellapart.study.records import Recording


@pytest.mark.parametrize("keys", list(permutations("123")))
def test_only_the_earliest_of_a_chain_of_copies_is_exported(keys):
    recordings = [Recording(key, f"visit{key}", ()) for key in "1234"]
    review_items = describe_duplicates(pairwise(SpeakerKey(key, "1") for key in keys))
    assert find_duplicates(recordings, review_items) == {"2", "3"}
