# deploy/release runs nfpm on this, in a directory where "files" is what the archive holds.
name: billet
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The Billet authors
license: Apache-2.0
description: |-
  Cluster scheduler on NATS
  Billet runs commands on a pool of machines, and can say why a task waits.
  This package has the billet command, the scheduler and the agent.

# Without it the agent runs no containers.
recommends: [runc]

overrides:
  deb:
    depends: [passwd]
  rpm:
    depends: [/usr/sbin/useradd]

scripts:
  preinstall: deploy/packages/preinstall
  postinstall: deploy/packages/postinstall
  preremove: deploy/packages/preremove
  postremove: deploy/packages/postremove

umask: 0o022
contents:
  - {src: files/bin/*, dst: /usr/bin/}
  - {src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0o644}}
  - {src: files/share/doc/billet, dst: /usr/share/doc/billet, type: tree}
  - {src: files/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: files/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: files/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: files/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: files/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}

  # Either config file may be given a password, so neither is for all to read.
  - {dst: /etc/billet, type: dir, file_info: {mode: 0o755}}
  - {dst: /etc/billet/server, type: dir, file_info: {mode: 0o750, group: billet}}
  - src: deploy/packages/scheduler.yaml
    dst: /etc/billet/scheduler.yaml
    type: config|noreplace
    file_info: {mode: 0o640, group: billet}
  - src: deploy/packages/agent.yaml
    dst: /etc/billet/agent.yaml
    type: config|noreplace
    file_info: {mode: 0o600}
