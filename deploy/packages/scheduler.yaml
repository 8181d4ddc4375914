# Settings of billet-scheduler.service. Each key is a flag in "man scheduler".
# After a change: systemctl restart billet-scheduler

# This machine is one of the pool's NATS servers. Copy the files of its directory
# from "billet setup", such as secure/servers/n1, for the user billet to read:
#   sudo install -o billet -m 600 -t /etc/billet/server secure/servers/n1/*
embedded: true
setup: /etc/billet/server
data-dir: /var/lib/billet-scheduler

# For a worker without a server, put this in place of those three:
#creds: /etc/billet/server/worker.creds

# The dashboard and metrics. Without a token, only the users billet and root can open
# the dashboard. The user billet must be able to read the token:
#http: 127.0.0.1:4280
#http-token-file: /etc/billet/server/http-token

#log-level: info
