// build_explorer_data in explorer.py defines the layout of `mapData`.
(async () => {
  const RECORD_LENGTH = 28;
  const TOOLTIP_OFFSET = 16; // pixels from the pointer
  const MAX_TAP_DISTANCE = 10; // pixels; a touch that moves further is a slide
  const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  const recordIndices = new Int32Array(await decompressBase64(mapData.record_indices));
  const records = new Int16Array(await decompressBase64(mapData.records));
  const image = document.querySelector("#explorer img");
  const tooltip = document.querySelector("#tooltip");
  const marker = document.querySelector("#marker");

  const formatDegrees = (hundredths, hemispheres) => `${Math.abs(hundredths / 100)}°${hemispheres[Number(hundredths < 0)]}`;
  const sum = (values) => values.reduce((total, value) => total + value);
  const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

  function renderClimograph(temperatures, precipitation) {
    const maxPrecipitation = Math.ceil(Math.max(...precipitation, 1) / 50) * 50;
    const minTemperature = Math.floor(Math.min(...temperatures, 0) / 10) * 10;
    const maxTemperature = Math.ceil(Math.max(...temperatures, 10) / 10) * 10;
    const scaleMonth = (month) => 50 + 14 * month;
    const scaleTemperature = (celsius) => 112 - (100 * (celsius - minTemperature)) / (maxTemperature - minTemperature);
    const renderText = (x, y, anchor, colour, text) =>
      `<text x="${x}" y="${y}" text-anchor="${anchor}" fill="${colour}">${text}</text>`;
    const bars = precipitation.map((millimetres, month) => {
      const height = (100 * millimetres) / maxPrecipitation;
      const bar = `<rect x="${scaleMonth(month) - 6}" y="${112 - height}" width="12" height="${height}" fill="#9ccbea"/>`;
      return bar + renderText(scaleMonth(month), 125, "middle", "#333", "JFMAMJJASOND"[month]);
    });
    const points = temperatures.map((celsius, month) => `${scaleMonth(month)},${scaleTemperature(celsius)}`);
    return [
      ...bars,
      `<polyline points="${points.join(" ")}" fill="none" stroke="#d55e00" stroke-width="2"/>`,
      renderText(42, 15, "end", "#d55e00", `${maxTemperature} °C`),
      renderText(42, 112, "end", "#d55e00", `${minTemperature} °C`),
      renderText(213, 15, "start", "#0072b2", `${maxPrecipitation} mm`),
      renderText(213, 112, "start", "#0072b2", "0 mm"),
    ].join("");
  }

  // On one axis: after the pointer if the tooltip fits there, otherwise before it, and always inside the viewport.
  function computeTooltipPosition(pointer, tooltipSize, viewportSize) {
    const fitsAfterPointer = pointer + TOOLTIP_OFFSET + tooltipSize <= viewportSize;
    const position = fitsAfterPointer ? pointer + TOOLTIP_OFFSET : pointer - TOOLTIP_OFFSET - tooltipSize;
    return clamp(position, 0, viewportSize - tooltipSize);
  }

  function locatePixel(clientX, clientY) {
    const bounds = image.getBoundingClientRect();
    const column = Math.floor(((clientX - bounds.left) / bounds.width) * mapData.width);
    const row = Math.floor(((clientY - bounds.top) / bounds.height) * mapData.height);
    return { column, row };
  }

  function showTooltip(clientX, clientY) {
    const { column, row } = locatePixel(clientX, clientY);
    const recordIndex = recordIndices[row * mapData.width + column] ?? -1;
    tooltip.hidden = recordIndex < 0 || clientY < 0 || clientY > window.innerHeight;
    if (tooltip.hidden) return;
    const record = records.subarray(RECORD_LENGTH * recordIndex, RECORD_LENGTH * (recordIndex + 1));
    const [lon, lat, typeIndex, koppenIndex, ...monthlyValues] = record;
    const temperatures = monthlyValues.slice(0, 12).map((tenths) => tenths / 10);
    const precipitation = monthlyValues.slice(12);
    tooltip.querySelector("strong").textContent = mapData.types[typeIndex].name;
    tooltip.querySelector("p").textContent =
      `${formatDegrees(lat, "NS")} ${formatDegrees(lon, "EW")}: Köppen ${mapData.koppen[koppenIndex]}, ` +
      `${(sum(temperatures) / 12).toFixed(1)} °C, ${sum(precipitation)} mm a year`;
    tooltip.querySelector("svg").innerHTML = renderClimograph(temperatures, precipitation);
    tooltip.style.borderColor = mapData.types[typeIndex].colour;
    positionTooltip(clientX, clientY);
  }

  // On a map that it would largely cover, the tooltip lies below or above the map if it fits there.
  function positionTooltip(clientX, clientY) {
    const mapBounds = image.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const fitsInViewport = (top) => top >= 0 && top + height <= window.innerHeight;
    const isSmallMap = mapBounds.width < 2.5 * width;
    const outsideTop = isSmallMap ? [mapBounds.bottom, mapBounds.top - height].find(fitsInViewport) : undefined;
    tooltip.style.left = `${computeTooltipPosition(clientX, width, document.documentElement.clientWidth)}px`;
    tooltip.style.top = `${outsideTop ?? computeTooltipPosition(clientY, height, window.innerHeight)}px`;
  }

  function findCentralLandPixel() {
    const computeDistanceToCentre = (pixel) =>
      Math.hypot((pixel % mapData.width) - mapData.width / 2, pixel / mapData.width - mapData.height / 2);
    let nearest = recordIndices.findIndex((recordIndex) => recordIndex >= 0);
    recordIndices.forEach((recordIndex, pixel) => {
      if (recordIndex >= 0 && computeDistanceToCentre(pixel) < computeDistanceToCentre(nearest)) nearest = pixel;
    });
    return { column: nearest % mapData.width, row: Math.floor(nearest / mapData.width) };
  }

  const markerPixel = findCentralLandPixel(); // the arrow keys and a touch move it

  function showMarker() {
    const bounds = image.getBoundingClientRect();
    const xFraction = (markerPixel.column + 0.5) / mapData.width;
    const yFraction = (markerPixel.row + 0.5) / mapData.height;
    marker.style.left = `${100 * xFraction}%`;
    marker.style.top = `${100 * yFraction}%`;
    marker.hidden = false;
    showTooltip(bounds.left + xFraction * bounds.width, bounds.top + yFraction * bounds.height);
  }

  function hideOverlays() {
    tooltip.hidden = true;
    marker.hidden = true;
  }

  image.addEventListener("keydown", (event) => {
    if (event.key === "Escape") hideOverlays();
    if (!(event.key in KEY_DIRECTIONS)) return;
    event.preventDefault();
    const [dx, dy] = KEY_DIRECTIONS[event.key];
    const stepSize = event.shiftKey ? 40 : 4;
    markerPixel.column = clamp(markerPixel.column + dx * stepSize, 0, mapData.width - 1);
    markerPixel.row = clamp(markerPixel.row + dy * stepSize, 0, mapData.height - 1);
    showMarker();
  });
  image.addEventListener("focus", () => {
    if (image.matches(":focus-visible")) showMarker();
  });
  image.addEventListener("blur", hideOverlays);

  function followPointer({ pointerType, clientX, clientY }) {
    if (pointerType === "mouse") {
      marker.hidden = true;
      showTooltip(clientX, clientY);
      return;
    }
    const { column, row } = locatePixel(clientX, clientY);
    markerPixel.column = clamp(column, 0, mapData.width - 1);
    markerPixel.row = clamp(row, 0, mapData.height - 1);
    showMarker();
  }

  // A tap keeps the tooltip until the next touch or scroll. A slide shows it only while it lasts.
  let pointerDownEvent;
  document.addEventListener("pointerdown", (event) => {
    pointerDownEvent = event;
    if (event.target === image) followPointer(event);
    else hideOverlays();
  });
  image.addEventListener("pointermove", followPointer);
  image.addEventListener("pointerup", ({ pointerType, clientX, clientY }) => {
    const distance = Math.hypot(clientX - pointerDownEvent?.clientX, clientY - pointerDownEvent?.clientY);
    if (pointerType !== "mouse" && distance > MAX_TAP_DISTANCE) hideOverlays();
  });
  image.addEventListener("pointercancel", hideOverlays);
  image.addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "mouse") hideOverlays();
  });
  window.addEventListener("scroll", () => {
    if (!marker.hidden && image.matches(":focus-visible")) showMarker();
    else hideOverlays();
  });
  image.dataset.ready = "";
})();
