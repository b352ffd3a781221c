"""What `SshTerminal` does with each keyword of ssh_config(5). One that is in no list here is named if a login fails."""

# config.py puts these into effect, or `ssh -G` has done so already.
_APPLIED = """
    AddressFamily BindAddress CanonicalDomains CanonicalizeFallbackLocal CanonicalizeHostname CanonicalizeMaxDots
    CanonicalizePermittedCNAMEs CertificateFile ChallengeResponseAuthentication Ciphers Compression ConnectTimeout
    ForwardAgent GlobalKnownHostsFile GSSAPIDelegateCredentials Host HostKeyAlgorithms HostKeyAlias Hostname
    IdentitiesOnly IdentityAgent IdentityFile IgnoreUnknown KbdInteractiveAuthentication KexAlgorithms MACs
    PasswordAuthentication Port PreferredAuthentications ProxyCommand ProxyJump PubkeyAcceptedAlgorithms
    PubkeyAuthentication RekeyLimit RequiredRSASize RevokedHostKeys SendEnv SetEnv Tag TCPKeepAlive User
    UserKnownHostsFile
"""
# These serve a person's session, or an argument of the terminal takes their place. None decides whether a login works.
_IRRELEVANT = """
    AddKeysToAgent BatchMode ChannelTimeout ClearAllForwardings ControlMaster ControlPersist DynamicForward
    EnableEscapeCommandline EscapeChar ExitOnForwardFailure FingerprintHash ForkAfterAuthentication ForwardX11
    ForwardX11Timeout ForwardX11Trusted GatewayPorts HashKnownHosts IPQoS LocalCommand LocalForward LogLevel LogVerbose
    NumberOfPasswordPrompts ObscureKeystrokeTiming PermitLocalCommand PermitRemoteOpen RemoteCommand RemoteForward
    RequestTTY ServerAliveCountMax ServerAliveInterval SessionType StdinNull StreamLocalBindMask StreamLocalBindUnlink
    SyslogFacility Tunnel TunnelDevice UpdateHostKeys VersionAddendum VisualHostKey WarnWeakCrypto XAuthLocation
"""
KNOWN_KEYWORDS = set((_APPLIED + _IRRELEVANT).lower().split())
