import pytest

from spamfilter.mail.folding import folded


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("ŁÓDŹ Søren Đorđe Ħamrun Ǿ", "lodz soren dorde hamrun o"),
        ("Ærø Œuvre Þórður", "aero oeuvre thordur"),
        ("It\u2019s it\xb4s „so“ \u2013 e\u2011mail", "it's it's \"so\" - e-mail"),
        ("שָׁלוֹם", "שלום"),
        ("مَرْحَبًا أهـــلاً", "مرحبا اهلا"),
        ("می\u200cکنم ۴۲", "ميكنم 42"),
        ("Ver\xadtrag", "vertrag"),
    ],
)
def test_text_is_folded_to_what_people_type(written, typed):
    assert folded(written) == folded(typed) == typed


def test_vowels_that_are_always_written_still_tell_words_apart():
    assert len(set(map(folded, ("कल", "काल", "कील", "กน", "กิน")))) == 5
