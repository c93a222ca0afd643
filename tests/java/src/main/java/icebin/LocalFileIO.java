package icebin;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.iceberg.Files;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;

/** Plain local files. HadoopFileIO would write a checksum file beside each. */
final class LocalFileIO implements FileIO {
  @Override
  public InputFile newInputFile(String location) {
    return Files.localInput(file(location));
  }

  @Override
  public OutputFile newOutputFile(String location) {
    return Files.localOutput(file(location));
  }

  @Override
  public void deleteFile(String location) {
    try {
      java.nio.file.Files.deleteIfExists(file(location).toPath());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static File file(String location) {
    File file = new File(location.replaceFirst("^file:", ""));
    if (!file.isAbsolute()) {
      throw new IllegalArgumentException(location + " is not an absolute local path");
    }
    return file;
  }
}
