package icebin;

import static org.apache.iceberg.types.Types.NestedField.optional;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.GenericBlobMetadata;
import org.apache.iceberg.GenericStatisticsFile;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.PartitionStatsHandler;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Snapshot;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableMetadataParser;
import org.apache.iceberg.Transaction;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.puffin.Blob;
import org.apache.iceberg.puffin.Puffin;
import org.apache.iceberg.puffin.PuffinWriter;
import org.apache.iceberg.types.Types;

/** Writes a table of each kind under LOCATION (see Storage), and prints where they are as JSON. */
public final class WriteTables {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final PartitionSpec FLAT = PartitionSpec.builderFor(Fixture.SCHEMA).build();
  private static final PartitionSpec BY_CITY = PartitionSpec.builderFor(Fixture.SCHEMA).identity("city").build();

  private final FileIO io;
  private final String root;
  private final Map<String, Fixture> fixtures = new LinkedHashMap<>();

  private WriteTables(FileIO io, String root) {
    this.io = io;
    this.root = root.replaceFirst("/+$", "");
  }

  public static void main(String[] args) throws IOException {
    try (FileIO io = Storage.open(args)) {
      WriteTables tables = new WriteTables(io, args[0]);
      tables.formats();
      tables.inlineManifests();
      tables.deletes();
      tables.statistics();
      tables.codecs();
      tables.maintenance();
      tables.layouts();
      tables.severalBlocks();
      ObjectNode report = JSON.createObjectNode();
      tables.fixtures.forEach(
          (name, fixture) ->
              report
                  .putObject(name)
                  .put("location", fixture.table.location())
                  .put("metadata_location", fixture.metadataLocation()));
      System.out.println(report);
    }
  }

  private Fixture create(String name, int version, PartitionSpec spec, Map<String, String> properties) {
    Map<String, String> all = new HashMap<>(properties);
    all.put("format-version", String.valueOf(version));
    fixtures.put(name, new Fixture(io, root + "/" + name, spec, all));
    return fixtures.get(name);
  }

  private void formats() throws IOException {
    create("empty", 2, FLAT, Map.of());
    for (int version = 1; version <= 3; version++) {
      Fixture fixture = create("format_" + version, version, BY_CITY, Map.of());
      fixture.append("Accra", "Bergen");
      fixture.append("Cusco");
    }
  }

  /** Java no longer commits such snapshots, but it still writes out any that it has read. */
  private void inlineManifests() throws IOException {
    Fixture fixture = create("inline_manifests", 1, FLAT, Map.of());
    // One transaction, so that no older metadata file names the lists.
    Transaction transaction = fixture.table.newTransaction();
    fixture.append(transaction.newAppend(), "Accra", "Bergen");
    fixture.append(transaction.newAppend(), "Cusco");
    transaction.commitTransaction();

    JsonNode document = JSON.readTree(TableMetadataParser.toJson(fixture.table.operations().current()));
    for (JsonNode node : document.get("snapshots")) {
      ArrayNode manifests = ((ObjectNode) node).putArray("manifests");
      Snapshot snapshot = fixture.table.snapshot(node.get("snapshot-id").asLong());
      snapshot.allManifests(io).forEach(manifest -> manifests.add(manifest.path()));
      io.deleteFile(((ObjectNode) node).remove("manifest-list").asText());
    }
    TableMetadataParser.overwrite(
        TableMetadataParser.fromJson(document.toString()), io.newOutputFile(fixture.metadataLocation()));
  }

  private void deletes() throws IOException {
    Fixture positions = create("position_deletes", 2, FLAT, Map.of());
    positions.deleteFirstRowByPosition(positions.append("Accra", "Bergen").get(0));

    Fixture equality = create("equality_deletes", 2, FLAT, Map.of());
    equality.append("Accra", "Bergen");
    equality.deleteById(1);

    Fixture vectors = create("deletion_vectors", 3, FLAT, Map.of());
    vectors.deleteFirstRowsByVector(vectors.append("Accra", "Bergen", "Cusco"));
  }

  private void statistics() throws IOException {
    Fixture fixture = create("statistics", 2, BY_CITY, Map.of());
    fixture.append("Accra", "Bergen");
    Table table = fixture.table;
    Snapshot snapshot = table.currentSnapshot();
    long id = snapshot.snapshotId();
    String location = fixture.table.operations().metadataFileLocation(id + ".stats");
    PuffinWriter writer = Puffin.write(io.newOutputFile(location)).build();
    try (writer) {
      writer.add(new Blob("fixture", List.of(1), id, snapshot.sequenceNumber(), ByteBuffer.allocate(8)));
    }
    var blobs = GenericBlobMetadata.from(writer.writtenBlobsMetadata());
    table
        .updateStatistics()
        .setStatistics(new GenericStatisticsFile(id, location, writer.fileSize(), writer.footerSize(), blobs))
        .commit();
    table
        .updatePartitionStatistics()
        .setPartitionStatistics(PartitionStatsHandler.computeAndWriteStatsFile(table))
        .commit();
  }

  private void codecs() throws IOException {
    create("gzip_metadata", 2, FLAT, Map.of("write.metadata.compression-codec", "gzip")).append("Accra");
    for (String codec : List.of("uncompressed", "gzip", "snappy", "zstd")) {
      create("avro_" + codec, 2, FLAT, Map.of("write.manifest.compression-codec", codec))
          .append("Accra", "Bergen");
    }
  }

  private void maintenance() throws IOException {
    Fixture rewritten = create("rewritten_manifests", 2, FLAT, Map.of());
    DataFile doomed = rewritten.append("Accra", "Bergen").get(0);
    rewritten.append("Cusco");
    rewritten.table.rewriteManifests().clusterBy(file -> "all").commit();
    rewritten.table.newDelete().deleteFile(doomed).commit();

    for (boolean cleanUp : List.of(true, false)) {
      Fixture expired = create(cleanUp ? "expired_snapshots" : "expired_without_clean_up", 2, FLAT, Map.of());
      expired.table.newDelete().deleteFile(expired.append("Accra", "Bergen").get(0)).commit();
      expired.append("Cusco");
      expired.table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).cleanExpiredFiles(cleanUp).commit();
    }

    for (boolean trim : List.of(true, false)) {
      Map<String, String> properties =
          Map.of(
              "write.metadata.previous-versions-max", "2",
              "write.metadata.delete-after-commit.enabled", String.valueOf(trim));
      Fixture fixture = create(trim ? "trimmed_metadata" : "long_history", 2, FLAT, properties);
      for (int i = 0; i < 6; i++) {
        fixture.append("Accra");
      }
    }

    // A delete of everything, then an empty commit: the last list rightly names no manifest.
    Fixture emptied = create("emptied", 2, FLAT, Map.of());
    emptied.table.newDelete().deleteFile(emptied.append("Accra").get(0)).commit();
    emptied.append();
  }

  private void layouts() throws IOException {
    create("object_storage", 2, BY_CITY, Map.of("write.object-storage.enabled", "true"))
        .append("S\u00e3o Paulo", "a/b", "50%+#1?", "..", null);

    List<Types.NestedField> columns = new ArrayList<>(Fixture.SCHEMA.columns());
    columns.add(optional(3, "seen", Types.TimestampNanoType.withoutZone()));
    PartitionSpec bySeen = PartitionSpec.builderFor(new Schema(columns)).identity("seen").build();
    create("nanosecond_partition", 3, bySeen, Map.of()).append("Accra");
  }

  /** Long bounds fill several Avro blocks of a manifest, and of a list, with few files. */
  private void severalBlocks() throws IOException {
    Map<String, String> properties =
        Map.of("write.metadata.metrics.default", "full", "write.object-storage.enabled", "true",
            "write.object-storage.partitioned-paths", "false");
    Fixture fixture = create("several_blocks", 2, BY_CITY, properties);
    String[] cities = new String[24];
    for (int i = 0; i < cities.length; i++) {
      cities[i] = i + "x".repeat(1900);
    }
    fixture.append(cities);
    fixture.table.rewriteManifests().clusterBy(DataFile::location).commit();
  }
}
