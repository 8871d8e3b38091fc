import java.math.BigDecimal;
import java.sql.*;
import java.time.Instant;
import java.util.*;

/** Uses a server through the Flight SQL JDBC driver, and prints what it sees, a fact to a line. */
public class JdbcClient {
  public static void main(String[] arguments) throws Exception {
    try (Connection db = DriverManager.getConnection(arguments[0]);
        Statement statement = db.createStatement()) {
      statements(statement);
      parameters(db);
      metadata(db.getMetaData());
      stream(db, statement);
    }
  }

  static void statements(Statement statement) throws SQLException {
    statement.execute(
        "CREATE TABLE t (k STRING PRIMARY KEY, n INT, price DECIMAL(6, 2), ts TIMESTAMP)");
    statement.execute("CREATE TABLE log (n BIGINT)");
    say("inserted", statement.executeUpdate("INSERT INTO t (k, n) VALUES ('a', 1), ('b', 2)"));
    statement.execute("INSERT INTO log VALUES (1)");
    say("ran once", rows(statement.executeQuery("SELECT * FROM log"), "n"));
    try {
      statement.executeQuery("SELECT * FROM nowhere");
    } catch (SQLException error) {
      say("error names the table", error.getMessage().contains("\"nowhere\" does not exist"));
    }
  }

  static void parameters(Connection db) throws SQLException {
    try (PreparedStatement insert = db.prepareStatement("INSERT INTO t VALUES (?, ?, ?, ?)")) {
      for (int n = 3; n <= 4; n++) {
        insert.setString(1, "it's " + n);
        insert.setInt(2, n);
        insert.setBigDecimal(3, new BigDecimal("1.25"));
        insert.setTimestamp(4, Timestamp.from(Instant.parse("2024-03-05T06:07:08Z")));
        insert.addBatch();
      }
      insert.executeBatch();
    }
    try (PreparedStatement update = db.prepareStatement("UPDATE t SET n = ? WHERE k = ?")) {
      update.setInt(1, 20);
      update.setString(2, "b");
      say("updated", update.executeUpdate());
    }
    String sql = "SELECT * FROM t WHERE n >= ? AND k LIKE ? ORDER BY n LIMIT ?";
    try (PreparedStatement select = db.prepareStatement(sql)) {
      for (String pattern : List.of("it's%", "_")) {
        select.setInt(1, 2);
        select.setString(2, pattern);
        select.setLong(3, 5);
        say("like " + pattern, rows(select.executeQuery(), "k", "n", "price"));
      }
    }
  }

  static void metadata(DatabaseMetaData metadata) throws SQLException {
    say("product", metadata.getDatabaseProductName());
    say("has keywords", metadata.getSQLKeywords().contains("EMIT"));
    say("tables", rows(metadata.getTables(null, null, "%", null), "TABLE_NAME"));
    say("columns", rows(metadata.getColumns(null, null, "log", "%"), "COLUMN_NAME", "TYPE_NAME"));
    say("primary key", rows(metadata.getPrimaryKeys(null, null, "t"), "COLUMN_NAME", "KEY_SEQ"));
    say("foreign keys", rows(metadata.getImportedKeys(null, null, "t"), "FK_NAME"));
  }

  static void stream(Connection db, Statement writer) throws SQLException {
    try (Statement reader = db.createStatement();
        ResultSet stream = reader.executeQuery("SELECT n FROM log EMIT APPEND")) {
      List<Long> seen = new ArrayList<>();
      while (seen.size() < 3 && stream.next()) {
        seen.add(stream.getLong("n"));
        writer.execute("INSERT INTO log VALUES (" + (seen.size() + 1) + ")");
      }
      say("streamed", seen);
      reader.cancel();
    }
    say("after cancelling", rows(writer.executeQuery("SELECT count(*) AS n FROM log"), "n"));
  }

  static List<String> rows(ResultSet result, String... columns) throws SQLException {
    try (result) {
      List<String> rows = new ArrayList<>();
      while (result.next()) {
        StringJoiner row = new StringJoiner("|");
        for (String column : columns) {
          row.add(result.getString(column));
        }
        rows.add(row.toString());
      }
      return rows;
    }
  }

  static void say(String what, Object value) {
    System.out.println(what + ": " + value);
  }
}
