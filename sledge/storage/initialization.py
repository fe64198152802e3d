"""Opens the blob store and reads its secrets. Imports are kept minimal, because they delay every startup."""

import json
import secrets
from pathlib import Path

from sledge.spec.settings import Settings
from sledge.storage.blob_store import BlobStore, FileSystemBlobStore, StoreError

FORMAT_VERSION = 1
API_KEY_BLOB = "api-key"
TOKEN_SECRET_BLOB = "token-secret"
_FORMAT_BLOB = "format.json"


def open_blob_store(settings: Settings) -> BlobStore:
    """Open the store at `settings.store`, initializing it if it is new.

    Raise StoreError for an unsupported format.
    """
    store_url = settings.store
    blob_store = (
        _open_s3_blob_store(store_url)
        if settings.uses_s3
        else FileSystemBlobStore(Path(store_url), settings.min_free_space)
    )
    text = _read_or_create_blob(blob_store, _FORMAT_BLOB, json.dumps({"version": FORMAT_VERSION}))
    version = json.loads(text)["version"]
    if version != FORMAT_VERSION:
        raise StoreError(
            f"The store has format {version}, and this version of Sledge reads format {FORMAT_VERSION}."
        )
    return blob_store


def get_or_create_secret(blob_store: BlobStore, key: str) -> str:
    """Return the secret stored under `key`, generating a random one on first use."""
    return _read_or_create_blob(blob_store, key, f"{secrets.token_urlsafe(32)}\n").strip()


def _read_or_create_blob(blob_store: BlobStore, key: str, initial_text: str) -> str:
    """Return the text of the blob `key`, first creating it with `initial_text` if it does not exist."""
    if not blob_store.exists(key):
        blob_store.create(key, initial_text.encode())
    return blob_store.read(key).decode()


def _open_s3_blob_store(url: str) -> BlobStore:
    """Open the S3 store at `url`, importing the optional boto3 dependency on demand."""
    try:
        from sledge.storage.s3 import S3BlobStore
    except ModuleNotFoundError:
        raise StoreError("an S3 store requires boto3: install Sledge with the s3 extra") from None
    return S3BlobStore(url)
