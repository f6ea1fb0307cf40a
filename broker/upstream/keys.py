"""Secrets that a person hands over: keys, and the clients that they made at a provider."""

import asyncio
import base64
import re
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote, urlsplit

from broker.audit.changes import record_change
from broker.core.actor import Actor
from broker.core.context import Core
from broker.core.database import Connection
from broker.core.errors import Invalid
from broker.upstream.credential_store import Grant, State, StoredKey, lacking, rows_in_force, save_credential
from broker.upstream.servers import AuthMethod, Server, is_shared_address, require_manager, url_key
from broker.upstream.signin.clients import make_client, save_client

MAX_HEADERS = 20
MAX_KEY_LENGTH = 16_384
URL_SECRET = "{secret}"  # stands in an entry's URL where the path holds a secret

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,100}")  # RFC 9110, section 5.1
_NAMED = re.compile(r'="?([^\s;,"]+)')  # each value in a list of cookies or parameters
_ZONE_COOKIE = re.compile(r"(?i:tz|time[-_]?zone)=(.+)")
_LOCALE_COOKIE = re.compile(r"(?i:lang|language|locale)=[a-z]{2}[-_][A-Z]{2}\.(?i:utf-?8)")
_USHERS_HEADER = re.compile(
    r"host|connection|upgrade|expect|te|trailer|transfer-encoding|accept(-encoding)?|last-event-id|(content|mcp|proxy)-.*",
    re.IGNORECASE,
)


@dataclass(frozen=True, repr=False)
class Key:
    """`value` goes where the entry says: under its header name and prefix, as a bearer token, or as a password.

    For client credentials, `username` is the client id, and `value` its secret or its private key as PEM.
    """

    headers: Mapping[str, str] | None = None
    value: str | None = None
    username: str | None = None
    url: str | None = None  # the server's whole URL, where that holds a secret
    key_id: str | None = None  # under which the provider knows the private key


def check_key(key: Key) -> None:
    """What can be told without knowing the server. No refusal repeats a value."""
    headers = key.headers or {}
    if not (headers or key.value or key.username or key.url):
        raise Invalid("The key is empty.")
    parts = [*headers.values(), key.value or "", key.username or "", key.url or ""]
    if len(headers) > MAX_HEADERS or sum(map(len, parts)) > MAX_KEY_LENGTH:
        raise Invalid(f"A key can have {MAX_HEADERS} headers and {MAX_KEY_LENGTH:,} characters at most.")
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise Invalid("A header's name is not valid.", "Write a header as 'Name: value'.")
        if _USHERS_HEADER.fullmatch(name):
            raise Invalid(f"Usher sets the header {name} itself.", "Leave it out.")
        if not (value.strip() and value.isascii() and value.isprintable()):
            raise Invalid(f"The value for {name} is empty, or is not one line of printable ASCII.")


async def store_key(tx: Connection, core: Core, actor: Actor, server: Server, key: Key, shared: bool = False) -> None:
    actor.require_write()
    if shared:
        require_manager(actor, server)
    check_key(key)
    if key.url:
        await _require_harmless_url(tx, actor, server, key.url, shared)
    if server.oauth.get("grant") == "client_credentials" and key.value:
        await _store_client_credentials(tx, core, actor, server, key, shared)
        key = Key(headers=key.headers, url=key.url)
    if key.headers or key.value or key.username or key.url:
        await save_credential(tx, core, actor, server, _for_server(key, server), shared=shared)
    await record_change(tx, core, actor, "credential.share" if shared else "credential.set", server.name)


async def store_client(
    tx: Connection,
    core: Core,
    entry_id: str,
    organization_id: str,
    *,
    client_id: str,
    secret: str | None = None,
    private_key: str | None = None,
    key_id: str | None = None,
) -> None:
    """The app through which everyone signs in to this entry. The caller has checked who may change the entry."""
    client = await asyncio.to_thread(make_client, client_id, secret, private_key, key_id)
    await save_client(tx, core, entry_id, organization_id, client)


async def credential_states(conn: Connection, person_id: str, servers: Sequence[Server]) -> dict[str, State]:
    rows = await rows_in_force(conn, person_id, servers)
    dead = {row["instance_id"] for row in rows if row["dead"]}
    working = {row["instance_id"] for row in rows if row["sufficient"]} - dead
    challenges = "SELECT instance_id FROM sign_ins WHERE person_id = %s AND challenge IS NOT NULL"
    refused = dead | {row["instance_id"] for row in await conn.all(challenges, (person_id,))}
    working.update(server.id for server in servers if server.auth == "none" and server.id not in refused)
    return {server.id: "connected" if server.id in working else lacking(server) for server in servers}


async def forget_person(tx: Connection, person_id: str) -> None:
    """Delete every credential of theirs, those that they shared too, and leave their upstream sessions behind."""
    await tx.execute("UPDATE people SET tenure = tenure + 1 WHERE id = %s", (person_id,))
    await tx.execute("DELETE FROM configured_clients USING entries WHERE id = entry_id AND scope_id = %s", (person_id,))
    await tx.execute("DELETE FROM credentials WHERE person_id = %s", (person_id,))
    await tx.execute("DELETE FROM sign_ins WHERE person_id = %s", (person_id,))


async def _require_harmless_url(conn: Connection, actor: Actor, server: Server, url: str, shared: bool) -> None:
    """Nobody can see where a secret URL leads."""
    _url_secrets(url, server)
    if shared and lacking(server) == "needs_sign_in":
        raise Invalid(
            f"A URL cannot be shared for {server.name}: people sign in to it, and their tokens would go there."
        )
    if server.personal and url_key(url) != server.url_key and await is_shared_address(conn, actor, url):
        raise Invalid("That is the address of a shared server, so it is no secret.", "Add it under its plain URL.")


async def _store_client_credentials(
    tx: Connection, core: Core, actor: Actor, server: Server, key: Key, shared: bool
) -> None:
    client_id, value = key.username or server.oauth.get("client_id") or "", key.value or ""
    secret, private_key = (None, value) if value.lstrip().startswith("-----BEGIN") else (value, None)
    client = await asyncio.to_thread(make_client, client_id, secret, private_key, key.key_id)
    await save_credential(tx, core, actor, server, Grant(own_client=client, refresh_at=0, expires_at=0), shared=shared)


def _for_server(key: Key, server: Server) -> StoredKey:
    headers = {name: value.strip() for name, value in (key.headers or {}).items()}
    if key.value or key.username:
        headers |= key_header(key, server.auth, server.key_header, server.key_prefix)
    # One spelling, so that an OAuth token replaces it rather than goes beside it.
    headers = {name.title() if name.lower() == "authorization" else name: value for name, value in headers.items()}
    check_key(Key(headers=headers, url=key.url))
    in_url = _url_secrets(key.url or server.url, server) if key.url or URL_SECRET in server.url else []
    in_headers = [part for name, value in headers.items() for part in _header_secrets(name, value)]
    # A short value is a switch like "true" rather than a secret, and masking it would maim results.
    secrets = {secret for secret in (*in_headers, *in_url, (key.value or "").strip()) if len(secret) >= 8}
    return StoredKey(headers, key.url, tuple(sorted(secrets)))


def _header_secrets(name: str, value: str) -> list[str]:
    pieces = [piece for piece in value.split(";") if name.lower() != "cookie" or not _is_preference(piece.strip())]
    return [value.rpartition(" ")[2], *_NAMED.findall(";".join(pieces))]


def _is_preference(cookie: str) -> bool:
    """A name or a look alone proves nothing. The value must also come from a set too small to hold a secret."""
    if zone := _ZONE_COOKIE.fullmatch(cookie):
        return zone[1] in _time_zones()
    return bool(_LOCALE_COOKIE.fullmatch(cookie))


@cache
def _time_zones() -> set[str]:
    return zoneinfo.available_timezones()


def key_header(key: Key, auth: AuthMethod, header: str, prefix: str) -> dict[str, str]:
    """The header that carries `key.value` to an entry with these settings."""
    if auth == "basic":
        if not key.username or ":" in key.username:  # RFC 7617, section 2
            raise Invalid("Basic authentication needs a user name, without a colon, beside the password.")
        pair = f"{key.username}:{key.value or ''}".encode(errors="replace")
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    name, prefix = (header, prefix) if auth == "api_key" else ("Authorization", "Bearer ")
    value = (key.value or "").strip()
    if not value:
        raise Invalid("The key is empty.")
    return {name: value if value.lower().startswith(prefix.lower()) else prefix + value}


def _url_secrets(url: str, server: Server) -> list[str]:
    """What `url` adds to the server's public URL. It may add nothing else, or it could lead to an unreviewed server."""
    wrong = Invalid(f"{server.name} needs its own whole URL, with your secret in it.", f"It looks like {server.url}")
    try:
        given, public = urlsplit(url), urlsplit(server.url)
        segments = list(zip(given.path.split("/"), public.path.split("/"), strict=True))
    except ValueError:
        raise wrong from None
    filled = [segment for segment, known in segments if known == URL_SECRET]
    pairs, known_pairs = set(given.query.split("&")) - {""}, set(public.query.split("&")) - {""}
    fits = given[:2] == public[:2] and known_pairs <= pairs and url.isprintable()
    fits &= all(known in (segment, URL_SECRET) for segment, known in segments)
    if not fits or any(re.fullmatch(r"\.*|.*[/\\{].*", unquote(segment)) for segment in filled):
        raise wrong
    added = filled + [pair.partition("=")[2] or pair for pair in pairs - known_pairs]
    return added + [unquote(secret) for secret in added]
