"""The texts that exporters write in place of a value: missing-value markers and spreadsheet errors."""

import re

MISSING_VALUE_MARKERS = (
    *("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"),
    *("-", ".", "?"),
)
"""These mark missing values among numbers and dates. In a text column they are levels: NA is also Namibia."""

_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d_][\w/. ]*[!?]"  # #REF!, #DIV/0!, #NAME? and their translations
    r"|#[^\W\d_][/.][^\W\d_]\.?|#NV|#YOK|#HIÁNYZIK|#NENÍ_K_DISPOZICI"  # The translations of #N/A
    r"|#GETTING_DATA|#{3,}"
)
_LIBREOFFICE_ERROR = re.compile(r"(?:Err|ERR|Fehler|Erro|Fout|Fel|Błąd|Chyba|Ошибка) ?:[57][0-9]{2}")


def is_spreadsheet_error(text: str) -> bool:
    """Return whether `text` is an error value of Excel, LibreOffice or Google Sheets, in any language."""
    if _LIBREOFFICE_ERROR.fullmatch(text):
        return True
    return bool(_SPREADSHEET_ERROR.fullmatch(text)) and text == text.upper()
