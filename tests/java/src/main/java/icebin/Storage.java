package icebin;

import java.net.URI;
import java.util.Map;
import java.util.Set;
import org.apache.iceberg.aws.s3.S3FileIO;
import org.apache.iceberg.io.FileIO;

/** The storage that a program's arguments name: LOCATION [ENDPOINT REGION ACCESS_KEY SECRET_KEY]. */
final class Storage {
  private static final Set<String> LOOPBACK = Set.of("127.0.0.1", "localhost", "[::1]");

  private Storage() {}

  static FileIO open(String[] args) {
    if (args.length == 1) {
      return new LocalFileIO();
    }
    if (args.length != 5 || !LOOPBACK.contains(URI.create(args[1]).getHost())) {
      throw new IllegalArgumentException(
          "usage: LOCATION [LOOPBACK_ENDPOINT REGION ACCESS_KEY SECRET_KEY]");
    }
    S3FileIO io = new S3FileIO();
    io.initialize(
        Map.of(
            "s3.endpoint", args[1],
            "client.region", args[2],
            "s3.access-key-id", args[3],
            "s3.secret-access-key", args[4],
            "s3.path-style-access", "true"));
    return io;
  }
}
