"""A real MariaDB server."""

from typing import Any

import pymysql

from harness.database import ACCOUNT, Database


class MariaDb(Database):
    name = "mariadb"
    connector = "mysql"
    scheme = "jdbc:mysql"

    def connect(self) -> Any:
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user=ACCOUNT,
            password=ACCOUNT,
            database=ACCOUNT,
            autocommit=True,
            local_infile=True,
            ssl_disabled=True,
            init_command="SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'",
        )
