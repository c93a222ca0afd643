package icebin;

import java.util.Map;
import java.util.Scanner;
import org.apache.iceberg.Schema;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.types.Types;

/** Java's REST client at the URI in its argument. Answers each line VERB⇥NAMESPACE⇥NAME with one line. */
public final class Client {
  private static final Schema SCHEMA = new Schema(Types.NestedField.optional(1, "id", Types.LongType.get()));

  private Client() {}

  public static void main(String[] args) throws Exception {
    try (RESTCatalog catalog = new RESTCatalog()) {
      catalog.initialize("lake", Map.of("uri", args[0]));
      Scanner lines = new Scanner(System.in);
      while (lines.hasNextLine()) {
        String[] words = lines.nextLine().split("\t");
        System.out.println(answer(catalog, words[0], TableIdentifier.of(words[1], words[2])));
      }
    }
  }

  private static Object answer(RESTCatalog catalog, String verb, TableIdentifier table) {
    return switch (verb) {
      case "create" -> catalog.createTable(table, SCHEMA).uuid();
      case "uuid" -> catalog.loadTable(table).uuid();
      case "exists" -> catalog.tableExists(table);
      case "drop" -> catalog.dropTable(table);
      case "purge" -> catalog.dropTable(table, true);
      default -> throw new IllegalArgumentException("unknown verb " + verb);
    };
  }
}
