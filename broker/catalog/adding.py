"""Adding a server: from a URL alone, or from a catalog entry."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from broker.catalog.entries import find_entry, insert_entry
from broker.catalog.examining import LOOKUPS, Finding, examine, sign_in_advice
from broker.catalog.instances import insert_instance, require_free_name, require_installable
from broker.catalog.model import ClientSecrets, Definition, Placement
from broker.catalog.names import name_for_url, name_from
from broker.catalog.places import find_place, may_use_private_networks, require_personal_allowed
from broker.catalog.status import ServerView, show_server
from broker.catalog.urls import ServerUrl, names_secret, split_url
from broker.core.actor import Actor
from broker.core.context import Core
from broker.core.database import Connection
from broker.core.errors import Invalid
from broker.core.outbound.errors import Unreachable
from broker.registry.probe import Prober
from broker.upstream.keys import URL_SECRET, Key, check_key, key_header, store_key
from broker.upstream.servers import AuthMethod, Server, is_shared_address
from broker.upstream.signin.clients import check_proof
from oauth.client.options import OAuthOptions


@dataclass(frozen=True, kw_only=True, repr=False)
class NewServer(Placement, ClientSecrets):
    """Give `url` or `entry_id`. What is left out is found by asking the server."""

    url: str | None = None
    entry_id: str | None = None
    title: str | None = None
    description: str = ""
    transport: str | None = None
    auth: AuthMethod | None = None
    key_header: str | None = None
    key_prefix: str | None = None
    oauth: OAuthOptions | None = None
    headers: dict[str, str] = field(default_factory=dict)
    secret: str | None = None  # a key, a bearer token, or the password of `username`
    username: str | None = None
    share_secret: bool = False  # without this, a key serves only the person who gives it
    public_path: bool = False  # what looks like a key in the URL's path is none
    force: bool = False  # add it even if it does not answer as an MCP server now


async def add_server(
    core: Core, prober: Prober, actor: Actor, new: NewServer, *, url_secrets: Sequence[str] = (), proposed: bool = False
) -> ServerView:
    """A server that an agent `proposed` reaches no private network, and its tools wait for review."""
    new.check_limits()
    check_proof(new.client_secret, new.private_key, new.key_id)
    if new.url and not new.entry_id:
        server, notes = await _add_url(core, actor, new, new.url, url_secrets, proposed)
    elif new.entry_id and not new.url:
        server, notes = await _install(core, actor, new, new.entry_id, proposed), []
    else:
        raise Invalid("Give either a server's URL or a catalog entry.")
    view = await show_server(core, actor, server.id)
    if view.status == "connected":
        await prober.after_sign_in(server, actor)
        view = await show_server(core, actor, server.id)
    return replace(view, notes=notes + view.notes)


async def _install(core: Core, actor: Actor, new: NewServer, entry_id: str, proposed: bool) -> Server:
    if new.transport or new.auth or new.oauth or new.key_header or new.key_prefix:
        raise Invalid("The entry decides the transport and the auth method.", "Edit it with `usher catalog edit`.")
    async with core.db.transaction() as tx:
        entry = await find_entry(tx, actor, entry_id)
        if new.has_client_secret and entry.oauth.grant != "client_credentials":
            raise Invalid("This client's secret belongs to the entry.", "Set it with `usher catalog edit`.")
        place = await find_place(tx, actor, new.scope_id, personal=new.personal)
        await require_installable(tx, actor, entry, place)
        name = new.name or name_from(entry.title)
        await require_free_name(tx, actor, place, name)
        server = await insert_instance(tx, core, actor, entry.id, place, name, new, proposed=proposed)
        await _store_key(tx, core, actor, server, new, _key(new, entry.oauth))
        return server


async def _add_url(
    core: Core, actor: Actor, new: NewServer, url: str, url_secrets: Sequence[str], proposed: bool
) -> tuple[Server, list[str]]:
    hiding, showing = split_url(url, url_secrets), split_url(url, url_secrets, public_path=True)
    name = new.name or name_for_url(hiding.public)
    async with core.db.connection() as conn:
        place = await find_place(conn, actor, new.scope_id, personal=new.personal)
        if place.personal:
            await require_personal_allowed(conn, actor, from_catalog=False)
        await require_free_name(conn, actor, place, name)
        address = showing if new.public_path or await is_shared_address(conn, actor, showing.public) else hiding
    if address.basic:
        new = replace(new, headers={"Authorization": address.basic} | new.headers)
    stated = _definition(new, address, name)
    trusted = may_use_private_networks(actor) and not proposed
    await LOOKUPS.spend(core, actor.person_id)
    finding = await examine(core, address, trusted, _headers_to_try(new, stated), stated.oauth)
    if finding.auth == "oauth2" and finding.challenged:
        address = showing  # OAuth guards it, and will name this very path to the browser as its resource.
    definition = _settle(new, replace(stated, url=address.public), finding, keyed_url=bool(address.secret))
    async with core.db.transaction() as tx:
        secrets = ClientSecrets() if definition.oauth.grant == "client_credentials" else new
        entry_id = await insert_entry(tx, core, actor, place, definition, secrets, trusted=trusted, listed=False)
        server = await insert_instance(tx, core, actor, entry_id, place, name, new, proposed=proposed)
        await _store_key(tx, core, actor, server, new, _key(new, definition.oauth, address.secret))
    moved = [f"Part of the URL looked like a secret and went to the vault: {address.public}"] if address.secret else []
    on_sign_in = sign_in_advice(finding, definition.oauth) if definition.auth == finding.auth else []
    return server, moved + finding.advice + on_sign_in


def _definition(new: NewServer, address: ServerUrl, name: str) -> Definition:
    """What the request says by itself, so that a fault in it is refused before anything is sent."""
    header, value = max(new.headers.items(), key=lambda pair: names_secret(pair[0]), default=(None, ""))
    scheme = value.partition(" ")[0].lower() if " " in value and (header or "").lower() == "authorization" else None
    auth: AuthMethod = "none"
    if new.oauth is not None or new.has_client_secret:
        auth = "oauth2"
    elif new.username is not None or scheme == "basic":
        auth = "basic"
    elif scheme == "bearer" or (new.secret and not new.key_header and new.key_prefix is None):
        auth = "bearer"
    elif header or new.key_header or new.secret:
        auth = "api_key"
    return Definition(
        url=address.public,
        title=new.title or name,
        description=new.description,
        transport=new.transport or "http",
        auth=new.auth or auth,
        key_header=new.key_header or header or "Authorization",
        key_prefix=new.key_prefix or "",
        oauth=new.oauth or OAuthOptions(),
    ).checked()


def _settle(new: NewServer, stated: Definition, finding: Finding, *, keyed_url: bool) -> Definition:
    """The request's own word stands. The server's answer fills in the rest."""
    keyed = bool(new.secret or new.username or any(map(names_secret, new.headers)))
    auth = stated.auth
    if new.auth is None and auth != "oauth2" and not keyed:
        if finding.oauth and (finding.challenged or not (keyed_url or new.headers)):
            auth = "oauth2"
        elif auth == "none":
            auth = "api_key" if keyed_url or URL_SECRET in stated.url else finding.auth
    if not new.force:
        if finding.problem:
            hint = "`usher discover` shows each attempt and looks nearby. To add it all the same, use --force."
            raise Unreachable(f"No MCP server answers at {stated.url}. {finding.problem}", hint)
        if finding.challenged and auth != "oauth2" and (keyed or keyed_url or new.headers):
            hint = "Check the key and its header" + (", or leave it out to use OAuth." if finding.oauth else ".")
            raise Invalid(f"The server refused that key (HTTP {finding.status}).", hint)
    return replace(stated, auth=auth, transport=new.transport or finding.transport or "http")


def _headers_to_try(new: NewServer, stated: Definition) -> dict[str, str]:
    headers = dict(new.headers)
    # With client credentials, the secret is for the token endpoint alone.
    if (new.secret or new.username) and stated.oauth.grant != "client_credentials":
        key = Key(value=new.secret, username=new.username)
        headers |= key_header(key, stated.auth, stated.key_header, stated.key_prefix)
    if headers:
        check_key(Key(headers))
    return headers


def _key(new: NewServer, oauth: OAuthOptions, url: str | None = None) -> Key | None:
    if oauth.grant == "client_credentials" and new.has_client_secret:
        return Key(username=oauth.client_id, value=new.client_secret or new.private_key, key_id=new.key_id)
    if new.headers or new.secret or url:
        return Key(headers=new.headers or None, value=new.secret, username=new.username, url=url)
    return None


async def _store_key(tx: Connection, core: Core, actor: Actor, server: Server, new: NewServer, key: Key | None) -> None:
    if key is not None:
        await store_key(tx, core, actor, server, key, shared=new.share_secret)
    elif new.share_secret:
        raise Invalid("There is no secret to share.", "Only an API key or client credentials can be shared.")
