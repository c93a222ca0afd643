package icebin;

import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.TableMetadataParser;
import org.apache.iceberg.io.FileIO;

/** Purges the table whose metadata file is LOCATION (see Storage), as Java's catalogs do. */
public final class DropTableData {
  private DropTableData() {}

  public static void main(String[] args) {
    try (FileIO io = Storage.open(args)) {
      CatalogUtil.dropTableData(io, TableMetadataParser.read(io, args[0]));
    }
  }
}
