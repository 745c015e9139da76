"""An HTTP application that completes its job in the transaction of its own work.

Its args say what it does after the commit. Run it with a port and a store's URL.
"""

import json
import os
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

from pumphouse import Client
from tests.support.sql_completion import complete_in_sql
from tests.support.store_access import own_connection

# The same in JavaScript, for SQLite. Its token goes through JSON, where a number would be rounded.
NODE = """
const [port, path] = process.argv.slice(1);
const database = new (require("node:sqlite").DatabaseSync)(path, { timeout: 60000 });
require("node:http").createServer(async (request, response) => {
  const ending = await require("node:stream/consumers").json(request);
  const token = JSON.parse(JSON.stringify(request.headers["ce-token"]));
  database.exec("BEGIN IMMEDIATE; INSERT INTO pumphouse_work VALUES (1)");
  database.prepare("INSERT INTO pumphouse_complete_job (token, result) VALUES (?, ?)")
    .run(token, JSON.stringify({ paid: 7 }));
  database.exec("COMMIT");
  if (ending === "crashes") process.kill(process.pid, "SIGKILL");
  response.writeHead(500).end();
}).listen(port, "127.0.0.1");
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        ending = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with closing(own_connection(store)) as connection:
            connection.execute(store.dialect.expand("INSERT INTO {schema}.work VALUES (1)"))
            complete_in_sql(store, connection, self.headers["ce-token"], '{"paid": 7}')
            connection.commit()
        if ending == "crashes":
            os._exit(1)
        self.send_error(500)


if __name__ == "__main__":
    store = Client(sys.argv[2]).store
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
