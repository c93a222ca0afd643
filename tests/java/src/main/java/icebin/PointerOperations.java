package icebin;

import org.apache.iceberg.BaseMetastoreTableOperations;
import org.apache.iceberg.TableMetadata;
import org.apache.iceberg.io.FileIO;

/** A catalog of one table, whose pointer lives in memory. Its files are named as any catalog's are. */
final class PointerOperations extends BaseMetastoreTableOperations {
  private final FileIO io;
  private String pointer;

  PointerOperations(FileIO io) {
    this.io = io;
  }

  @Override
  protected void doRefresh() {
    if (pointer == null) {
      disableRefresh();
    } else {
      refreshFromMetadataLocation(pointer);
    }
  }

  @Override
  protected void doCommit(TableMetadata base, TableMetadata metadata) {
    pointer = writeNewMetadata(metadata, currentVersion() + 1);
  }

  @Override
  protected String tableName() {
    return "fixture";
  }

  @Override
  public FileIO io() {
    return io;
  }
}
