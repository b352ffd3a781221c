"""Which error a failed login raises, and the rule that refused credentials are not offered again."""

import attrs

from cerulean_async.errors import (
    CeruleanError,
    ConnectionLostError,
    HostKeyError,
    LoginError,
    Message,
    NoSuchHostError,
    SetupError,
)


@attrs.define
class LoginErrors:
    """Makes the errors of one terminal's logins, which depend on how its earlier logins went."""

    where: str
    first_login_advice: str = ""
    """It ends every error until a login has worked."""
    has_logged_in: bool = False
    refusal: str | None = None
    """The message of a refused login. While it is set, `check_not_refused` raises."""

    def check_not_refused(self) -> None:
        """Call this before offering credentials, as sites lock accounts and ban addresses after a few failures."""
        if self.refusal:
            raise LoginError(Message(self.refusal, " The login is not tried again until the terminal has been closed."))

    def refused(self, reason: str, advice: str) -> LoginError:
        """The error for refused credentials, which is also remembered."""
        self.refusal = Message(f"{self.where} refused the login (", reason, f"). {advice}{self._ending}")
        return LoginError(self.refusal)

    def untrusted_host_key(self, reason: str) -> HostKeyError:
        return HostKeyError(
            f"the host key of {self.where} is unknown or has changed ({reason}). Check its fingerprint with the "
            f"site, and log in once with ssh, which adds it to known_hosts.{self._ending}"
        )

    def unresolved_name(self, reason: str) -> CeruleanError:
        if self.has_logged_in:  # The name was right before, so it is this machine that is offline.
            return self.unreachable(reason)
        return NoSuchHostError(
            f"there is no host {self.where} ({reason}). Check the name, ssh_config and any VPN.{self._ending}"
        )

    def misconfigured(self, reason: str) -> SetupError:
        return SetupError(f"the SSH settings for {self.where} do not work ({reason}). Correct them.{self._ending}")

    def unreachable(self, reason: str) -> ConnectionLostError:
        return ConnectionLostError(
            f"cannot connect to {self.where} ({reason}). Check the address and the network.{self._ending}"
        )

    @property
    def _ending(self) -> str:
        return "" if self.has_logged_in else self.first_login_advice
