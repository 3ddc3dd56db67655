# The real servers that the tests marked `server` use, from conda-forge and Debian. Sourced by
# .ci/run, which sets $scratch.

programs=${WORKBENCH_CI_PROGRAMS:-/tmp/workbench-ci-programs}
llama_pid=""

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

as_database_user() { # PostgreSQL refuses to run as root
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

start_servers() {
  if [ ! -x "$programs/bin/llama-server" ] || [ ! -x "$programs/bin/postgres" ]; then
    micromamba create --quiet --yes --prefix "$programs" --channel conda-forge \
      'llama.cpp=*=cpu*' postgresql pgvector nodejs
  fi
  PATH="$PATH:$programs/bin" # pyright runs on Node
  start_postgres
  start_pgbouncer
  start_llama
}

start_postgres() {
  local folder="$scratch/postgres" port
  port=$(free_port)
  mkdir "$folder"
  if [ "$(id -u)" = 0 ]; then chown nobody "$folder"; fi
  as_database_user "$programs/bin/initdb" -D "$folder/data" -U workbench -A trust -E UTF8 \
    --no-locale --no-sync >/dev/null
  as_database_user "$programs/bin/pg_ctl" -D "$folder/data" -l "$folder/log" --wait --silent \
    -o "-p $port -c listen_addresses=127.0.0.1 -k $folder -c fsync=off" start
  export WORKBENCH_TEST_POSTGRES_URL="postgresql://workbench@127.0.0.1:$port/postgres"
}

install_pgbouncer() { # unpacked, since installing the package would also start a service
  local folder="$scratch/packages" package
  mkdir "$folder"
  (
    cd "$folder"
    fetch() { apt-get -qq -o APT::Sandbox::User="$(id -un)" download pgbouncer libc-ares2 libevent-2.1-7; }
    fetch || { apt-get -qq update && fetch; }
    for package in *.deb; do dpkg --extract "$package" "$programs/pgbouncer"; done
  )
}

start_pgbouncer() { # one server connection for all clients, so that each meets what another left
  local folder="$scratch/postgres" port upstream=${WORKBENCH_TEST_POSTGRES_URL##*:} program libraries=""
  if ! program=$(command -v pgbouncer); then
    program="$programs/pgbouncer/usr/sbin/pgbouncer"
    if [ ! -x "$program" ]; then install_pgbouncer; fi
    libraries=$(echo "$programs"/pgbouncer/usr/lib/*-linux-*)
  fi
  port=$(free_port)
  echo '"workbench" ""' >"$folder/users.txt"
  cat >"$folder/pgbouncer.ini" <<END
[databases]
postgres = host=127.0.0.1 port=${upstream%/*}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = trust
auth_file = $folder/users.txt
pool_mode = transaction
default_pool_size = 1
logfile = $folder/pgbouncer.log
pidfile = $folder/pgbouncer.pid
END
  as_database_user env LD_LIBRARY_PATH="$libraries" "$program" --daemon --quiet "$folder/pgbouncer.ini"
  export WORKBENCH_TEST_PGBOUNCER_URL="postgresql://workbench@127.0.0.1:$port/postgres"
  for _ in $(seq 50); do
    if "$programs/bin/pg_isready" --quiet --dbname "$WORKBENCH_TEST_PGBOUNCER_URL"; then return; fi
    sleep 0.2
  done
  cat "$folder/pgbouncer.log"
  return 1
}

start_llama() {
  local weights port
  weights=$(uv run python -c 'from workbench.models.local.weights import gguf_path; print(gguf_path())')
  port=$(free_port)
  OMP_WAIT_POLICY=PASSIVE "$programs/bin/llama-server" --model "$weights" --alias smollm2 \
    --host 127.0.0.1 --port "$port" --ctx-size 4096 --threads 1 --parallel 1 \
    --jinja --chat-template-file tests/support/tools.jinja >"$scratch/llama.log" 2>&1 &
  llama_pid=$!
  if ! curl --silent --fail --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null \
    "http://127.0.0.1:$port/health"; then
    cat "$scratch/llama.log"
    return 1
  fi
  export WORKBENCH_TEST_LLAMA_URL="http://127.0.0.1:$port/v1"
}

stop_servers() {
  if [ -n "$llama_pid" ]; then kill "$llama_pid" || true; fi
  if [ -f "$scratch/postgres/pgbouncer.pid" ]; then
    kill "$(cat "$scratch/postgres/pgbouncer.pid")" || true
  fi
  if [ -f "$scratch/postgres/data/postmaster.pid" ]; then
    as_database_user "$programs/bin/pg_ctl" -D "$scratch/postgres/data" --silent -m immediate stop
  fi
}
