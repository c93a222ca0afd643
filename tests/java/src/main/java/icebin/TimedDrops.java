package icebin;

import java.util.Scanner;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.TableMetadataParser;
import org.apache.iceberg.io.FileIO;

/** Purges each table whose metadata file is named on standard input, and prints the seconds it took. */
public final class TimedDrops {
  private TimedDrops() {}

  public static void main(String[] args) {
    try (FileIO io = Storage.open(args);
        Scanner input = new Scanner(System.in)) {
      while (input.hasNextLine()) {
        String location = input.nextLine();
        long began = System.nanoTime();
        CatalogUtil.dropTableData(io, TableMetadataParser.read(io, location));
        System.out.println((System.nanoTime() - began) / 1e9);
      }
    }
  }
}
