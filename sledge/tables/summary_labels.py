"""Recognition of labels such as Total and Mean, which decide a weak match of values."""

import re

_SUM_WORDS = (
    r"(?:sub-?|grand)?tota(?:l|ls|le|li|les|ux|al|lt|is)|sum|sums|summe|summa|somme|somma|suma|soma"
    r"|(?:zwischen|gesamt)summe|gesamt\w*|insgesamt|(?:teil)?ergebnis|eindtotaal|i alt|yhteensä"
    r"|razem|ogółem|celkem|spolu|összesen|toplam|ukupno|kokku|jumlah|σύνολο|итого?|всего|сумма|усього|합계|총계"
    r"|all|alle|tous|todos|tutti|overall"
)
_MEAN_WORDS = (
    r"mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|gemiddelde?|medel\w*"
    r"|gennemsnit|gjennomsnitt|keskiarvo|średnia|průměr|átlag|ortalama|среднее|평균"
)
_MEDIAN_WORDS = r"median[aeo]?|médiane|mediaan|медиана"
_UNSPACED_WORDS = "[合総总總小][計计]|平均|中央値|中位数"
_SUMMARY_LABEL = re.compile(
    rf"(?<![^\W_])(?:{_SUM_WORDS}|{_MEAN_WORDS}|{_MEDIAN_WORDS})(?![^\W_])|{_UNSPACED_WORDS}", re.IGNORECASE
)
_MEDIAN_LABEL = re.compile(f"{_MEDIAN_WORDS}|中央値|中位数", re.IGNORECASE)
_STATISTIC_LABEL = re.compile(
    r"(?:n|count|min(?:imum)?|max(?:imum)?|s\.?[de]|sem|(?:std?|standard)\W*(?:dev\w*|err\w*)?|var(?:iance)?)\W*",
    re.IGNORECASE,
)


def is_summary_label(label: str) -> bool:
    """Return whether `label` contains a word for a sum, mean or median, as 'Grand Total' does."""
    return bool(_SUMMARY_LABEL.search(label))


def is_median_label(label: str) -> bool:
    return bool(_MEDIAN_LABEL.search(label))


def is_statistic_label(label: str) -> bool:
    """Return whether `label` is a summary label, or names another statistic, such as N or SD."""
    return is_summary_label(label) or bool(_STATISTIC_LABEL.fullmatch(label))
