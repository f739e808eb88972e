"""The kernel comparison tells equal code from moved parameters, and both from a real change."""

import pytest

from compare_kernels import IDENTICAL, MOVED, read_listing, verdict

LISTING = """
Resource usage:
 Function first:
  REG:10 STACK:0 SHARED:0 LOCAL:0 CONSTANT[0]:544
 Function second:
  REG:4 STACK:0 SHARED:0 LOCAL:0 CONSTANT[0]:528
	code for sm_90a
		Function : first
        /*0000*/                   LDC R1, c[0x0][0x210] ;         /* 0x00008400ff017b82 */
                                                                   /* 0x000fe20000000800 */
        /*0010*/                   LDC R2, c[0x0][R0+0x218] ;      /* 0x0000860000027b82 */
                                                                   /* 0x000e240000000800 */
        /*0020*/               @P0 IMAD R3, R2, c[0x0][0x210], RZ ; /* 0x0000840002030a24 */
                                                                   /* 0x001fca00078e02ff */
		Function : second
        /*0000*/                   EXIT ;                          /* 0x000000000000794d */
                                                                   /* 0x000fea0003800000 */
"""
DIFFERS = "DIFFERS: 3 -> 3 instructions, 10 -> 10 registers"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("EXIT", "NOP", IDENTICAL),  # in the other kernel
        ("0x210", "0x230", MOVED),
        ("R0+0x218", "R0+0x220", MOVED),
        ("c[0x0][0x210], RZ", "c[0x0][0x218], RZ", DIFFERS),  # another parameter
        ("c[0x0][R0+0x218]", "c[0x4][R0+0x218]", DIFFERS),  # not a parameter
        ("@P0", "@P1", DIFFERS),
        ("0x001fca", "0x001fcc", DIFFERS),  # a longer stall
        ("REG:10", "REG:12", "DIFFERS: 3 -> 3 instructions, 10 -> 12 registers"),
        ("/*0020*/", "", "DIFFERS: 3 -> 2 instructions, 10 -> 10 registers"),
        ("first", "renamed", "removed"),
    ],
)
def test_the_verdict_on_an_edited_listing(old, new, expected):
    assert old in LISTING
    before, after = read_listing(LISTING), read_listing(LISTING.replace(old, new))
    assert verdict(before["first"], after.get("first")) == expected


@pytest.mark.parametrize("listing", ["", LISTING.replace("/*0", "//0")])
def test_an_unreadable_listing_is_not_taken_for_equal_code(listing):
    with pytest.raises(ValueError, match="no instructions"):
        read_listing(listing)
