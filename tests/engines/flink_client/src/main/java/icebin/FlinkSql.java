package icebin;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.ExceptionUtils;

/** One Flink session, set up by its arguments NAME=VALUE. Answers each line of SQL with one line of JSON. */
public final class FlinkSql {
  private FlinkSql() {}

  public static void main(String[] args) throws Exception {
    Configuration settings = new Configuration();
    for (String argument : args) {
      String[] nameAndValue = argument.split("=", 2);
      settings.setString(nameAndValue[0], nameAndValue[1]);
    }
    TableEnvironment session = TableEnvironment.create(settings);
    ObjectMapper json = new ObjectMapper();
    Scanner lines = new Scanner(System.in);
    while (lines.hasNextLine()) {
      System.out.println(json.writeValueAsString(answer(session, lines.nextLine())));
    }
    // A cluster's threads would keep the process alive.
    System.exit(0);
  }

  private static Map<String, Object> answer(TableEnvironment session, String statement) {
    try {
      // It is read to its end and not closed, since closing cancels a job whose cluster has already gone.
      Iterator<Row> found = session.executeSql(statement).collect();
      List<Object> rows = new ArrayList<>();
      found.forEachRemaining(row -> rows.add(IntStream.range(0, row.getArity()).mapToObj(row::getField).toList()));
      return Map.of("rows", rows);
    } catch (Exception error) {
      return Map.of("error", ExceptionUtils.stringifyException(error));
    }
  }
}
