#!/bin/sh
# The setup service of compose.yaml. It makes whatever credentials are missing, and
# puts into each service's volume only what that service needs.
#
#   setup.sh VOLUMES SERVERS
#
# VOLUMES holds a directory for each volume: authority, admin, jaeger, nats-N for the
# Nth of SERVERS, worker-* and agent-*. The last two name their holders.
set -eu
umask 077
cd "${1:?usage: setup.sh VOLUMES SERVERS}"
servers=${2:?usage: setup.sh VOLUMES SERVERS}
secure=authority/secure
# The image's own user. compose.yaml runs NATS and Jaeger as the same.
user=10001:10001

# put FILE OWNER takes the contents from standard input. A running service that reads
# the file meanwhile gets the old or the new one, whole.
put() {
  cat > "$1.new"
  chown "$2" "$1.new"
  mv -f "$1.new" "$1"
}

# issue ROLE NAME FOLDER also replaces credentials that have been revoked.
issue() {
  [ -e "$secure/$3/$2.creds" ] && return
  billet setup add "$secure" "$1" "$2" > /dev/null
  echo "setup: made credentials for the $1 $2"
}

if [ ! -d "$secure" ]; then
  for volume in nats-*; do
    if [ -e "$volume/data" ]; then
      echo "setup: the volume authority is empty, and new credentials could not reach the pool in $volume." >&2
      echo "Restore that volume, or delete the pool with: docker compose down --volumes" >&2
      exit 1
    fi
  done
  # The name changes last, so a start that is interrupted leaves nothing half made.
  rm -rf "$secure.new"
  billet setup "$secure.new" --servers "$servers" --hosts "$(echo agent-* | tr ' ' ,)" --submitters= --readers= > /dev/null
  mv "$secure.new" "$secure"
  echo "setup: made the certificates and the first credentials"
fi
if [ ! -s authority/token ]; then
  od -An -N16 -tx1 /dev/urandom | tr -d ' ' | put authority/token 0:0
fi
# Before the servers get their list of accounts, which this may add to.
issue submitter admin clients
for volume in worker-*; do issue worker "$volume" workers; done
for volume in agent-*; do issue host "$volume" hosts; done

for volume in nats-*; do
  server=$secure/servers/n${volume#nats-}
  # The server's directory also has a worker's credentials, which NATS has no use for.
  for file in accounts.conf ca.pem cert.pem key.pem; do
    put "$volume/$file" "$user" < "$server/$file"
  done
  # shellcheck disable=SC2016 # nats-server expands it.
  echo 'http: $MONITOR' | cat "$server/nats.conf" - | put "$volume/nats.conf" "$user"
done

for volume in worker-*; do
  put "$volume/worker.creds" "$user" < "$secure/workers/$volume.creds"
  put "$volume/token" "$user" < authority/token
done

for volume in agent-*; do
  put "$volume/host.creds" 0:0 < "$secure/hosts/$volume.creds"
done

put jaeger/token "$user" < authority/token

put admin/admin.creds "$user" < "$secure/clients/admin.creds"
put admin/ca.pem "$user" < "$secure/ca.pem"
put admin/token "$user" < authority/token

chown "$user" admin jaeger nats-* worker-*
chmod 700 authority admin jaeger nats-* worker-*
# Tasks pass through an agent's volume to their own directories.
chown 0:0 agent-*
chmod 711 agent-*
echo "setup: every service has its credentials"
