# Settings of billet-agent.service. Each key is a flag in "man runtime-agent".
# After a change: systemctl restart billet-agent. Running tasks carry on.

# This host's file from "billet setup" gives its name, pool and servers:
#   sudo install -m 600 secure/hosts/ID.creds /etc/billet/host.creds
creds: /etc/billet/host.creds
data-dir: /var/lib/billet-agent
task-user: billet-task

#zone: eu-1
#tag: [ssd]
#label:
#  rack: r7

# What is left out is detected.
#capacity:
#  cpu: 30
#  memory: 200Gi

# Each owner's work runs in a sandbox of its own, unless the users trust each other.
#trusted-users: true
# Run each owner's work as the local account of that name.
#run-as-submitter: true

# The most processes and threads of each task. The default follows from its cpu.
#max-processes: 4096

# For tasks with an image: the paths that they may mount, and this host's logins for registries.
#allow-mount: [/srv/data, "/opt/models:ro"]
#registry-auth: /etc/billet/registry-auth.json

#log-level: info
