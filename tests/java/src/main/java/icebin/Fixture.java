package icebin;

import static org.apache.iceberg.types.Types.NestedField.optional;

import java.io.IOException;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.iceberg.AppendFiles;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.TableMetadata;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.types.Types;

/** One table, and the writes that an engine would make to it. Every data file has three real rows. */
final class Fixture {
  static final Schema SCHEMA =
      new Schema(optional(1, "id", Types.LongType.get()), optional(2, "city", Types.StringType.get()));

  final BaseTable table;
  private final GenericFileWriterFactory writers;
  private final OutputFileFactory outputs;
  private long rows;

  Fixture(FileIO io, String location, PartitionSpec spec, Map<String, String> properties) {
    PointerOperations operations = new PointerOperations(io);
    operations.commit(null, TableMetadata.newTableMetadata(spec.schema(), spec, location, properties));
    table = new BaseTable(operations, location);
    outputs = OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PARQUET).build();
    writers =
        new GenericFileWriterFactory.Builder(table)
            .equalityFieldIds(new int[] {1})
            .equalityDeleteRowSchema(table.schema().select("id"))
            .build();
  }

  String metadataLocation() {
    return table.operations().current().metadataFileLocation();
  }

  /** Commits one data file for each city. */
  List<DataFile> append(String... cities) throws IOException {
    return append(table.newAppend(), cities);
  }

  List<DataFile> append(AppendFiles append, String... cities) throws IOException {
    List<DataFile> files = new ArrayList<>();
    for (String city : cities) {
      files.add(writeData(city));
    }
    files.forEach(append::appendFile);
    append.commit();
    return files;
  }

  void deleteFirstRowByPosition(DataFile file) throws IOException {
    var writer = writers.newPositionDeleteWriter(outputs.newOutputFile(), table.spec(), null);
    try (writer) {
      writer.write(PositionDelete.<Record>create().set(file.location(), 0));
    }
    commitDeletes(List.of(writer.toDeleteFile()));
  }

  void deleteById(long id) throws IOException {
    var writer = writers.newEqualityDeleteWriter(outputs.newOutputFile(), table.spec(), null);
    try (writer) {
      writer.write(GenericRecord.create(table.schema().select("id")).copy("id", id));
    }
    commitDeletes(List.of(writer.toDeleteFile()));
  }

  /** All the vectors go into one Puffin file. */
  void deleteFirstRowsByVector(List<DataFile> files) throws IOException {
    OutputFileFactory puffins = OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PUFFIN).build();
    var writer = new BaseDVFileWriter(puffins, path -> null);
    try (writer) {
      files.forEach(file -> writer.delete(file.location(), 0, table.spec(), null));
    }
    commitDeletes(writer.result().deleteFiles());
  }

  private void commitDeletes(List<DeleteFile> files) {
    RowDelta delta = table.newRowDelta();
    files.forEach(delta::addDeletes);
    delta.commit();
  }

  private DataFile writeData(String city) throws IOException {
    Record row = GenericRecord.create(table.schema()).copy("city", city);
    if (table.schema().findField("seen") != null) {
      row.setField("seen", LocalDateTime.of(2024, 2, 29, 12, 0, 0, 123_456_789));
    }
    PartitionKey partition = null;
    EncryptedOutputFile output;
    if (table.spec().isPartitioned()) {
      partition = new PartitionKey(table.spec(), table.schema());
      partition.partition(new InternalRecordWrapper(table.schema().asStruct()).wrap(row));
      output = outputs.newOutputFile(partition);
    } else {
      output = outputs.newOutputFile();
    }
    var writer = writers.newDataWriter(output, table.spec(), partition);
    try (writer) {
      for (int i = 0; i < 3; i++) {
        writer.write(row.copy("id", rows++));
      }
    }
    return writer.toDataFile();
  }
}
