#!/bin/sh
# Start redis-server with these arguments, and with the password in REDISCLI_AUTH.
# It goes in as a hash on standard input, so that it needs no quoting and is in no command line or file.
set -eu
hash=$(printf %s "${REDISCLI_AUTH:?the password is empty}" | sha256sum)
exec redis-server "$@" - <<END
user default on #${hash%% *} ~* &* +@all
END
