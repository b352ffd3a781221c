"""Ways to run commands on a machine: here (`local`), over asyncssh (`ssh/`), or through the system's ssh (`openssh`).

Every terminal has a `transport`, which borrows a shell from the `pool` for each request, and talks to it by the
`protocol`. A shell is a bash that stays alive between requests, so that the login profile runs only once.
"""
