# See docs/containers.md. POSTFIX_IMAGE and DOVECOT_IMAGE name your own images.
services:
  spamfilter:
    image: spamfilter
    build:
      context: ../..
      dockerfile: Containerfile
      args:
        # The owner of the Maildirs.
        UID: "5000"
        GID: "5000"
    restart: unless-stopped
    # Messages in flight get up to 120 seconds.
    stop_grace_period: 130s
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    tmpfs: [/tmp]
    volumes:
      # The folder, not the file: an editor replaces the file, and a reload would read the old one.
      - ./etc:/etc/spamfilter:ro
      - state:/var/lib/spamfilter
      - mail:/var/vmail:ro
    networks:
      mail:
        ipv4_address: 172.28.0.27

  # It needs config/postfix/milter.main.cf, with the filter's address in place of 127.0.0.1.
  postfix:
    image: ${POSTFIX_IMAGE:?}
    restart: unless-stopped
    # IPv4 only: this network has no IPv6, so such clients would come through a port proxy.
    ports: ["0.0.0.0:25:25"]
    volumes:
      - queue:/var/spool/postfix
    networks:
      mail:
        ipv4_address: 172.28.0.25

  # It needs config/dovecot/junk.conf and junk.sieve, which file spam into Junk.
  dovecot:
    image: ${DOVECOT_IMAGE:?}
    restart: unless-stopped
    ports: ["993:993"]
    volumes:
      - mail:/var/vmail
      - dovecot-sockets:/run/dovecot
    networks: [mail]

  # These two run one command and end: `docker compose run --rm with-dovecot recall --like 4711`.
  with-dovecot: &one-command
    profiles: [commands]
    build:
      context: ../..
      dockerfile: Containerfile
      args:
        BASE: ${DOVECOT_IMAGE:?}
    command: [--help]
    user: "0"
    healthcheck:
      disable: true
    volumes_from: [dovecot]
    volumes:
      - ./etc:/etc/spamfilter:ro
      - state:/var/lib/spamfilter
    networks: [mail]

  with-postfix:
    <<: *one-command
    build:
      context: ../..
      dockerfile: Containerfile
      args:
        BASE: ${POSTFIX_IMAGE:?}
    volumes_from: [postfix]

volumes:
  state:
  mail:
  queue:
  dovecot-sockets:

networks:
  mail:
    ipam:
      config:
        - subnet: 172.28.0.0/24
          # Keeps the fixed addresses above from being given to another container.
          ip_range: 172.28.0.128/25
