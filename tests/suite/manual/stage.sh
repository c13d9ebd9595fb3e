#!/usr/bin/env bash
# The situations that the manual's pages start from. A page names one in a `test:` comment.
# The test changes the ports, hosts and folders here as it does in the pages.
set -eu
trap 'echo $? >"$ROOT/status"; exec sleep 600' EXIT
export SCREEN=/nonexistent PYTHONDONTWRITEBYTECODE=1
settings=/etc/forebay/forebay.conf
members=()

# A page waits as a person would. The test looks more often.
sleep() { command sleep 0.05; }

await_daemon() { until redis-cli PING; do sleep; done; }

await_room() { until redis-cli INFO storage | grep disk_full:0; do sleep; done; }

in_checkout() { ln -s "$CHECKOUT/examples" .; }

clean_machine() {
  systemctl stop forebay
  systemctl stop redis-server
  lose_the_others
  unset REDISCLI_AUTH
  find /var/lib/forebay -mindepth 1 -delete
  cp "$ROOT/bin/forebay.conf" "$settings"
}

# The Debian package has just been installed, which starts the service.
package() {
  clean_machine
  systemctl start forebay
}

three_jobs() { redis-cli RPUSH jobs first second third; }

package_with_jobs() {
  package
  three_jobs
}

# The same beside a Redis. Here the service has run before, so it has a store, which is empty.
package_beside_redis() {
  clean_machine
  printf '%s\n' 'bind 127.0.0.1' 'port 6379' 'save ""' 'repl-diskless-sync-delay 0' \
    "dir $(mktemp -d -p "$ROOT")" >"$ROOT/run/redis.conf"
  systemctl start redis-server
  three_jobs
  if systemctl start forebay; then exit 1; fi
}

queues_with_a_dead_letter() {
  package
  redis-cli QCONFIG mail ATTEMPTS 1 DEADLETTER mail:dead
  redis-cli RPUSH mail to-ann to-bob to-cy
  redis-cli QNACK mail "$(redis-cli QCLAIM 1 mail LEFT LEASE 60000 | sed -n 2p)" REASON timeout
}

use_port() {
  sed -i "s/^port .*/port $1/" "$settings"
  systemctl restart forebay
}

# The store that release 0.1.0 wrote for the tests.
store_of_format_1() {
  clean_machine
  cp "$CHECKOUT"/tests/fixtures/format-1/store/* /var/lib/forebay
  systemctl start forebay
}

full_store() {
  package
  redis-cli CONFIG SET maxdisk 20mb
  head -c 1000000 /dev/urandom >job.json
  while redis-cli -x RPUSH jobs <job.json; do :; done
}

# The first of three jobs is large, and two of its bytes are overwritten.
damaged_store() {
  local file=/var/lib/forebay/hot-0000000001.seg offset
  package
  redis-cli RPUSH jobs "$(openssl rand -hex 2000)MARK" second third
  systemctl stop forebay
  offset=$(grep -abo MARK "$file" | cut -d: -f1)
  printf XX | dd of="$file" bs=1 seek="$offset" conv=notrunc
  systemctl start forebay
}

certificates() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
  openssl req -x509 "${key[@]}" -subj /CN=ca -keyout ca.key -out ca.pem
  openssl req "${key[@]}" -subj /CN=client -keyout client.key -out client.csr
  openssl req -x509 "${key[@]}" -subj /CN=server -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=IP:10.0.0.11 -addext basicConstraints=CA:FALSE \
    -keyout /etc/forebay/server.key -out /etc/forebay/server.pem
}

# start_member N: another machine, at 10.0.0.N, has the same settings but for its own address.
start_member() {
  local host=10.0.0.$1 folder
  folder=$(mktemp -d -p "$ROOT")
  {
    sed "s/^bind .*/bind $host/; s/^raft-listen .*/raft-listen $host:7379/
         /^raft-members /{/$host:/!s/$/,$host:7379/}" "$settings"
    printf '%s\n' "http-bind $host" "dir $folder/store"
  } >"$folder/forebay.conf"
  "$REAL_DAEMON" "$folder/forebay.conf" &>"$folder/log" &
  members+=($!)
  until grep 'ready to accept' "$folder/log"; do
    kill -0 $! || { cat "$folder/log" && exit 1; }
    sleep
  done
}

await_ready() {
  local host
  for host in "$@"; do
    until curl -fs "http://$host:9121/readyz"; do sleep; done
  done
}

# This machine is one of three members, which hold three jobs.
group() {
  clean_machine
  openssl rand -hex 32 >/etc/forebay/secret
  printf '%s\n' 'bind 127.0.0.1 10.0.0.11' 'raft-listen 10.0.0.11:7379' 'http-port 9121' \
    'raft-members 10.0.0.11:7379,10.0.0.12:7379,10.0.0.13:7379' 'sentinel-port 26379' \
    'raft-secret-file /etc/forebay/secret' >>"$settings"
  start_member 12
  start_member 13
  systemctl start forebay
  await_ready 127.0.0.1 10.0.0.12 10.0.0.13
  three_jobs
}

lose_the_others() {
  local pid
  for pid in "${members[@]}"; do
    kill -9 "$pid"
    wait "$pid" || true
  done
  members=()
}
