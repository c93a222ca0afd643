package icebin;

import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import java.io.File;
import java.util.Map;
import java.util.TreeMap;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.rest.RESTCompatibilityKitCatalogTests;
import org.apache.iceberg.rest.RESTCompatibilityKitViewCatalogTests;
import org.apache.iceberg.util.JsonUtil;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * Runs Iceberg's REST compatibility kit, which takes its settings from system properties. Writes
 * {test: {status, cause}} to the file that its argument names.
 */
public final class RunKit implements TestExecutionListener {
  private final Map<String, Map<String, String>> results = new TreeMap<>();

  static final class TableTests extends RESTCompatibilityKitCatalogTests {
    /** The kit has no property for it. */
    @Override
    protected boolean supportsNestedNamespaces() {
      return true;
    }

    /** The kit would write straight into /tmp. */
    @Override
    protected String baseTableLocation(TableIdentifier table) {
      return "file:%s/%s/%s".formatted(System.getProperty("java.io.tmpdir"), table.namespace(), table.name());
    }
  }

  public static void main(String[] args) throws Exception {
    var listener = new RunKit();
    var request =
        LauncherDiscoveryRequestBuilder.request()
            .selectors(selectClass(TableTests.class), selectClass(RESTCompatibilityKitViewCatalogTests.class))
            .configurationParameter("rck.local", "false")
            .build();
    LauncherFactory.create().execute(request, listener);
    JsonUtil.mapper().writeValue(new File(args[0]), listener.results);
    System.exit(0);
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    // A class that fails to set up runs none of its tests, so it is reported in their place.
    if (test.isTest() || result.getThrowable().isPresent()) {
      String suite = test.getUniqueId().contains("ViewCatalogTests") ? "views" : "tables";
      String cause = result.getThrowable().map(Throwable::toString).orElse("");
      results.put(
          suite + "." + test.getLegacyReportingName(), Map.of("status", result.getStatus().name(), "cause", cause));
    }
  }
}
